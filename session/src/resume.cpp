#include "session/resume.hpp"

#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <thread>

#include "checkpoint/storage/store.hpp"
#include "core/checksum.hpp"
#include "core/files.hpp"
#include "save/relay.hpp"
#include "session/channel/messages.hpp"
#include "session/checkpoint_wire.hpp"

namespace baton::detail {
namespace {

struct Proposal {
  std::string folder{};  ///< Empty if there is no candidate left.
  Summary summary{};
  std::string damage{};

  void serialize(auto& archive, unsigned /*version*/) { fields(archive, folder, summary, damage); }
};

/// Sits out a short outage of the storage. A longer one says nothing about the checkpoint.
void read_patiently(const std::function<void()>& read) {
  constexpr std::array kOutages{EIO, ESTALE, ETIMEDOUT, ENOTCONN, ESHUTDOWN, EREMOTEIO, EAGAIN};
  for (std::chrono::milliseconds pause{500};; pause *= 2) {
    try {
      read();
      return;
    } catch (const IoError& error) {
      if (std::ranges::count(kOutages, error.code()) == 0) throw;
      if (pause > std::chrono::seconds{4}) {
        throw Error(fmt::format(
            "{}. Nothing was changed. Run it again once the storage is back. If that file is lost "
            "for good, move its checkpoint out of the trial.",
            error.what()));
      }
    }
    std::this_thread::sleep_for(pause);
  }
}

Proposal propose(const Path& folder) {
  try {
    Summary summary;
    file_system().refresh_entries(folder);
    read_patiently([&] { summary = StoredCheckpoint{folder}.summary(); });
    const auto named = iteration_named(folder.filename().string());
    if (named && named != summary.iteration) {
      throw Damage(folder,
                   fmt::format("holds iteration {}, not the one in its name", summary.iteration));
    }
    return {folder, summary};
  } catch (const Damage& damage) {
    return {.folder = folder, .damage = damage.what()};
  }
}

bool can_read(const StoredCheckpoint& checkpoint) {
  try {
    file_system().refresh(checkpoint.folder());
    return !checkpoint.index().files.empty();
  } catch (const Error&) {
    return false;
  }
}

/// Returns the damage that any rank found.
std::string verify_together(Channel& channel, const StoredCheckpoint& checkpoint, bool is_visible) {
  const std::vector<int> readers = ranks_where(channel, kStartCall, is_visible);
  const auto share = std::ranges::find(readers, channel.place().rank) - readers.begin();
  std::string damage;
  try {
    if (is_visible) {
      const auto verify = [&] {
        checkpoint.verify(static_cast<int>(share), static_cast<int>(readers.size()));
      };
      with_heartbeat([&] { read_patiently(verify); });
    }
  } catch (const Damage& found) {
    damage = found.what();
  }
  return ask_root(channel, kStartCall, damage, first_text);
}

void remove_quietly(const Path& folder) {
  try {
    remove_tree(folder);
  } catch (const IoError&) {
    return;  // It is only a copy, among temporary files.
  }
}

/// A new, private folder. Those that killed attempts of the same run have left are removed first.
Path make_copy_folder(const std::string& identity) {
  const Path root = std::filesystem::temp_directory_path();
  const std::string prefix = fmt::format("baton-resume-{:016x}-", checksum(bytes_of(identity)));
  for (const std::string& name : file_system().list(root)) {
    struct stat status{};
    if (name.starts_with(prefix) && ::lstat((root / name).c_str(), &status) == 0 &&
        status.st_uid == ::geteuid()) {
      remove_quietly(root / name);
    }
  }
  std::string folder = root / (prefix + "XXXXXX");
  if (::mkdtemp(folder.data()) == nullptr) throw IoError("create a folder in", root, errno);
  return folder;
}

}  // namespace

Resumption find_good_checkpoint(Channel& channel, const std::vector<Path>& candidates,
                                bool sees_storage) {
  Resumption resumption;
  while (true) {
    const std::size_t next = resumption.damage.size();
    Proposal proposal = from_root(channel, kStartCall, [&] {
      return next < candidates.size() ? propose(candidates[next]) : Proposal{};
    });
    if (proposal.folder.empty()) return resumption;

    if (proposal.damage.empty()) {
      const auto checkpoint = std::make_shared<StoredCheckpoint>(proposal.folder, proposal.summary);
      // `resume_from` may lie outside the storage, so seeing that is not enough.
      bool is_visible = channel.is_root();
      if (!is_visible && sees_storage) with_heartbeat([&] { is_visible = can_read(*checkpoint); });
      proposal.damage = verify_together(channel, *checkpoint, is_visible);
      if (proposal.damage.empty()) {
        checkpoint->mark_verified();
        return {checkpoint, is_visible, std::move(resumption.damage)};
      }
    }
    resumption.damage.push_back(std::move(proposal.damage));
  }
}

struct ReadableCheckpoint::TemporaryFolder {
  explicit TemporaryFolder(Path made) : path(std::move(made)) {}
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() { remove_quietly(path); }

  Path path;
};

ReadableCheckpoint::~ReadableCheckpoint() = default;

ReadableCheckpoint::ReadableCheckpoint(Channel& channel, const Resumption& resumption,
                                       const std::string& identity) {
  if (!resumption.checkpoint) return;
  const StoredCheckpoint& original = *resumption.checkpoint;
  checkpoint_ = CheckpointAccess::wrap(resumption.checkpoint);
  const std::vector<int> without_access = ranks_where(channel, kStartCall, !resumption.is_visible);
  if (without_access.empty()) return;

  // The first such rank of each node receives for the others.
  std::map<int, int> receiver_by_node;
  std::vector<int> receivers;
  const auto node_of = [&](int rank) {
    return channel.roster().node_of[static_cast<std::size_t>(rank)];
  };
  for (const int rank : without_access) {
    if (receiver_by_node.try_emplace(node_of(rank), rank).second) receivers.push_back(rank);
  }
  const int rank = channel.place().rank;
  const auto inner_folders =
      from_root(channel, kStartCall, [&] { return original.index().folders; });

  std::string folder;
  if (std::ranges::count(receivers, rank) != 0) {
    with_heartbeat([&] {
      copy_ = std::make_unique<TemporaryFolder>(
          make_copy_folder(identity + channel.roster().node(rank).host));
      folder = copy_->path / original.folder().filename();
      file_system().make_directory(folder);
      for (const std::string& inner : inner_folders)
        file_system().make_directory(Path{folder} / inner);
    });
  }
  const auto send = [&](const CreateFile& create) {
    for (const FileRecord& file : original.index().files) {
      send_copy([&] { return original.source().open(file.name); }, *create(file.name), false);
    }
  };
  relay(channel, kStartCall, 0, receivers, send, [&](const std::string& name) {
    return file_system().open(Path{folder} / name, OpenMode::create);
  });
  if (copy_) with_heartbeat([&] { StoredCheckpoint{folder}.verify(); });

  const auto folders = ask_root(channel, kStartCall, folder,
                                [](const std::vector<std::string>& all) { return all; });
  if (resumption.is_visible) return;
  const auto copy = std::make_shared<StoredCheckpoint>(
      folders[static_cast<std::size_t>(receiver_by_node.at(node_of(rank)))], original.summary());
  copy->mark_verified();
  checkpoint_ = CheckpointAccess::wrap(copy);
}

}  // namespace baton::detail
