#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "core/file_system.hpp"

namespace baton::testing {

using detail::Path;

/// How much of what was not synced a power cut takes.
enum class Loss : std::uint8_t { none, all, random };

struct PowerCut {
  Loss contents = Loss::all;
  Loss names = Loss::all;
  unsigned seed = 0;
};

/// Files and folders in memory, each as programs see it and as it was last synced. It promises no
/// more than POSIX does: a sync covers one file's contents or one folder's names, and unsynced
/// changes survive in any combination. A copy is a snapshot.
class Disk {
 public:
  /// What is found when the power is back. All of it is durable.
  [[nodiscard]] Disk after(const PowerCut& cut) const;
  /// The contents of every file by path. A folder's path ends with a slash.
  [[nodiscard]] std::map<std::string, std::string> tree() const;

 private:
  friend class SimulatedFileSystem;
  using Id = std::size_t;
  using Names = std::map<std::string, Id>;
  /// One atomic change to a folder. No id removes the name.
  using Relink = std::vector<std::pair<std::string, std::optional<Id>>>;
  /// A write, or with no bytes, a change of size to `offset`.
  struct Edit {
    std::size_t offset = 0;
    std::optional<std::string> bytes{};
  };
  struct Node {
    bool is_folder = false;
    std::string contents{};
    std::string synced_contents{};
    std::vector<Edit> edits{};
    Names names{};
    Names synced_names{};
    std::vector<Relink> relinks{};
  };

  static void apply(const Edit& edit, std::string& contents);
  static void apply(const Relink& relink, Names& names);
  void edit(Id file, Edit change);
  void relink(Id folder, Relink change);
  [[nodiscard]] std::optional<Id> find(const Path& path) const;

  std::vector<Node> nodes_{{.is_folder = true}};
};

/// A call to the file system. Threads may interleave differently from run to run, but these three
/// together always name the same call.
struct Operation {
  std::string kind{};  ///< The name of the method, or "create" for an open that does.
  std::string path{};
  int occurrence = 0;

  bool operator==(const Operation&) const = default;
  [[nodiscard]] std::string describe() const;
};

/// What becomes of an operation.
struct Fate {
  int error = 0;
  /// With an error: half of a write is done, and the whole of anything else but a sync.
  /// Without one: false makes a sync do nothing.
  bool takes_effect = true;
};

struct Hooks {
  std::function<Fate(const Operation&)> before{};
  /// After each operation that may have changed the disk.
  std::function<void(const Operation&, const Disk&)> after{};
};

/// A FileSystem over a Disk. The files of a trial's lease are kept apart: they meet no fault and
/// are in no snapshot, as if the process that they name had died with each run.
class SimulatedFileSystem final : public detail::FileSystem {
 public:
  explicit SimulatedFileSystem(Disk disk = {}, Hooks hooks = {})
      : disk_(std::move(disk)), hooks_(std::move(hooks)) {}

  [[nodiscard]] Disk snapshot() const;

  std::unique_ptr<detail::File> open(const Path& path, detail::OpenMode mode) override;
  detail::FileStatus status(const Path& path) override;
  std::vector<std::string> list(const Path& directory) override;
  bool make_directory(const Path& path) override;
  void rename(const Path& from, const Path& to) override;
  void link(const Path& existing, const Path& name) override;
  void remove(const Path& path) override;
  void sync_directory(const Path& directory) override;

 private:
  class OpenFile;
  enum class Effect : std::uint8_t { reads, changes };

  void perform(const std::string& kind, const Path& path, Effect effect,
               const std::function<void(const Fate&)>& action);
  Disk& disk_for(const Path& path);
  Disk::Id id_of(const std::string& action, const Path& path);
  Disk::Id parent_of(const std::string& action, const Path& path);
  [[nodiscard]] std::optional<Disk::Id> find(const Path& path) const;
  Disk::Id add(const Path& path, bool is_folder);

  mutable std::mutex mutex_;
  Disk disk_;
  Disk owners_;
  Path owned_folder_;
  Hooks hooks_;
  std::map<std::pair<std::string, std::string>, int> occurrences_;
};

}  // namespace baton::testing
