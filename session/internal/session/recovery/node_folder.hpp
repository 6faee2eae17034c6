#pragma once

#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "core/file_system.hpp"
#include "core/subprocess.hpp"

namespace baton::detail {

/// Where a node keeps one trial's recovery points, which only their owner can read. Each rank has
/// an object of its own, which any thread may use once it has joined. A call that fails throws
/// Error.
class NodeFolder {
 public:
  /// It touches nothing. `record` is a file that has the trial's id for as long as the trial
  /// exists.
  NodeFolder(const Path& root, const Path& record, std::string trial_id);
  NodeFolder(const NodeFolder&) = delete;
  NodeFolder& operator=(const NodeFolder&) = delete;
  ~NodeFolder();

  [[nodiscard]] const Path& path() const { return path_; }

  // For one rank of each node.

  /// Removes this user's points that no job uses, if their trial is gone or they are a day old. It
  /// never throws.
  void sweep_others() const noexcept;
  /// `sees_record` is whether this host can tell that the trial is gone. No sweep takes the folder
  /// while this object lives.
  void create(bool sees_record) const;
  /// The files of points. None if the folder is missing, or is not this user's alone. It first
  /// gives the ranks of an earlier attempt time to finish their rescue. It too keeps sweeps off.
  [[nodiscard]] std::vector<std::string> list_parts() const;
  void keep_only(const std::set<std::string>& parts) const;
  void remove() const noexcept;
  /// Throws unless it can grow to this size, and still leave the program room.
  void require_room(std::int64_t bytes) const;

  // For every rank.

  /// Shows the other ranks of the attempt with this token that this one lives, until it is
  /// destroyed.
  void join(const std::string& token, int rank);
  /// Of another rank that has joined.
  [[nodiscard]] bool has_died(int rank) const;

  /// Creates it if need be.
  [[nodiscard]] std::unique_ptr<File> open(const std::string& part) const;
  /// Gets its pages now, and not in a rescue.
  void reserve(const std::string& part, std::int64_t bytes) const;
  /// Waits until no other rank holds it. It is held as long as the result lives.
  [[nodiscard]] Descriptor lock(const std::string& part) const;

 private:
  void claim() const;
  [[nodiscard]] int open_descriptor(const std::string& name) const;

  Path path_;
  Path record_;
  std::string trial_id_;
  mutable Descriptor claim_;  ///< A shared lock on the folder, until `join`.
  Descriptor presence_;
};

}  // namespace baton::detail
