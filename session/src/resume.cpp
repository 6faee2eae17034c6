#include "session/resume.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <thread>

#include "checkpoint/storage/store.hpp"
#include "core/address.hpp"
#include "core/bucket/objects.hpp"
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

std::string copy_prefix(const Channel& channel, const std::string& identity) {
  const std::string& host = channel.roster().node(channel.place().rank).host;
  return fmt::format("baton-resume-{:016x}-", checksum(bytes_of(identity + host)));
}

std::shared_ptr<TemporaryFolder> make_copy_folder(const Channel& channel,
                                                  const std::string& identity) {
  remove_old_copies(channel, identity);
  return std::make_shared<TemporaryFolder>(copy_prefix(channel, identity));
}

/// Collective. Where a node keeps the blocks that its ranks verify, so that their restore need not
/// fetch those again. Empty if they would take over half of the free room.
Path share_cache(Channel& channel, const Proposal& proposal, const std::string& identity,
                 std::shared_ptr<TemporaryFolder>& cache) {
  const auto bytes = from_root(channel, kStartCall, [&] {
    std::uintmax_t sum = 0;
    for (const bucket::Object& object : bucket::list_all(proposal.folder))
      sum += static_cast<std::uintmax_t>(object.size);
    return sum / static_cast<std::uintmax_t>(channel.place().world_size);
  });
  const std::vector<int>& ranks = channel.roster().node(channel.place().rank).ranks;
  if (channel.is_node_leader()) {
    with_heartbeat([&] { cache = make_copy_folder(channel, identity); });
    if (std::filesystem::space(cache->path()).available / 2 < bytes * ranks.size()) cache.reset();
  }
  const auto folders = ask_root(channel, kStartCall, cache ? cache->path().string() : "",
                                [](const std::vector<std::string>& all) { return all; });
  return folders[static_cast<std::size_t>(ranks[0])];
}

}  // namespace

void remove_old_copies(const Channel& channel, const std::string& identity) {
  TemporaryFolder::sweep(copy_prefix(channel, identity));
}

Resumption find_good_checkpoint(Channel& channel, const std::vector<Path>& candidates,
                                bool sees_storage, const std::string& identity) {
  Resumption resumption;
  while (true) {
    const std::size_t next = resumption.damage.size();
    Proposal proposal = from_root(channel, kStartCall, [&] {
      return next < candidates.size() ? propose(candidates[next]) : Proposal{};
    });
    if (proposal.folder.empty()) return resumption;

    if (proposal.damage.empty()) {
      const bool is_remote = is_address(proposal.folder);
      const auto checkpoint = std::make_shared<StoredCheckpoint>(
          proposal.folder, proposal.summary,
          is_remote ? share_cache(channel, proposal, identity, resumption.cache) : Path{});
      // `resume_from` may lie outside the storage, so seeing that is not enough.
      bool is_visible = channel.is_root();
      if (!is_visible && (sees_storage || is_remote))
        with_heartbeat([&] { is_visible = can_read(*checkpoint); });
      proposal.damage = verify_together(channel, *checkpoint, is_visible);
      if (proposal.damage.empty()) {
        checkpoint->mark_verified();
        return {checkpoint, is_visible, std::move(resumption.damage), resumption.cache};
      }
    }
    resumption.damage.push_back(std::move(proposal.damage));
  }
}

ReadableCheckpoint::ReadableCheckpoint(Channel& channel, const Resumption& resumption,
                                       const std::string& identity)
    : cache_(resumption.cache) {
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
      copy_ = make_copy_folder(channel, identity);
      folder = copy_->path() / original.folder().filename();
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
