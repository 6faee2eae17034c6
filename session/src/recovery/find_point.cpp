#include "session/recovery/find_point.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <set>

#include "checkpoint/storage/folder.hpp"
#include "checkpoint/storage/range_reader.hpp"
#include "checkpoint/storage/verified_file.hpp"
#include "core/files.hpp"
#include "core/log.hpp"
#include "recovery/choice.hpp"
#include "save/relay.hpp"
#include "session/channel/messages.hpp"

namespace baton::detail {
namespace {

template <typename T>
std::vector<T> joined(std::vector<std::vector<T>>& all) {
  std::vector<T> one;
  for (std::vector<T>& each : all) std::ranges::move(each, std::back_inserter(one));
  return one;
}

/// Of ranks that have the same piece, the first gives the entry its value.
Index index_of(std::vector<Receipt> parts) {
  Index index{.files = {{.name = std::string{kStateFile}}}};
  for (Receipt& part : parts) {
    std::int64_t offset = 0;
    for (Piece& piece : part.pieces) {
      piece.file = std::ssize(index.files);
      piece.offset = std::exchange(offset, offset + piece.bytes());
      index.pieces.push_back(std::move(piece));
    }
    index.files.push_back(std::move(part.file));
  }
  std::ranges::stable_sort(index.pieces, {}, &Piece::rank);
  std::map<std::string, std::map<Region, int>> tilings;
  std::set<std::pair<std::string, std::int64_t>> firsts;
  for (Piece& piece : index.pieces) {
    if (piece.sharing == Sharing::per_rank) continue;
    if (piece.sharing == Sharing::sharded) {
      auto& tiling = tilings[piece.name];
      if (piece.count == 0 || tiling.try_emplace(piece.region(), piece.rank).second) continue;
    } else if (firsts.emplace(piece.name, piece.first).second) {
      continue;
    }
    piece = as_replica(std::move(piece));
  }
  std::ranges::sort(index.pieces, comes_before);
  for (const auto& [name, tiling] : tilings) {
    std::vector<HeldRegion> boxes;
    for (const auto& [box, rank] : tiling) boxes.push_back({&box, rank});
    check_tiling(name, std::ranges::lower_bound(index.pieces, name, {}, &Piece::name)->shape,
                 boxes);
  }
  return index;
}

/// One rank's steps. The first rank of each node lists and moves its files.
class PointSearch {
 public:
  PointSearch(Channel& channel, const NodeFolder& folder)
      : channel_(channel),
        folder_(folder),
        node_(channel.roster().node_of[static_cast<std::size_t>(channel.place().rank)]),
        is_leader_(channel.is_node_leader()) {}

  FoundPoint run(const Lineage& lineage, const AdoptPoint& adopt) {
    if (is_leader_) with_heartbeat([this] { list(); });
    do {
      point_ = ask_root(channel_, kStartCall, held_, [&](std::vector<std::vector<HeldPart>>& all) {
        return choose_point(joined(all), lineage, channel_.roster().node_of);
      });
    } while (!point_.name.empty() && !verify());
    if (channel_.is_root() && !point_.remark.empty()) log_message(LogLevel::warning, point_.remark);
    if (is_leader_) noting_failure([this] { arrange(); });
    if (point_.name.empty() || !all_succeeded()) return {};
    bring_missing();
    if (!all_succeeded()) return {};
    const Summary summary = assemble(adopt);
    if (!all_succeeded()) return {};
    const auto checkpoint = std::make_shared<StoredCheckpoint>(folder_.path(), summary);
    checkpoint->mark_verified();
    return {checkpoint, point_.slot, point_.moment.unsaved_since};
  }

 private:
  [[nodiscard]] int leader_of(int node) const {
    return channel_.roster().resources.nodes[static_cast<std::size_t>(node)].ranks[0];
  }
  [[nodiscard]] std::string name_of(const ChosenPart& part) const {
    return part_name(part.kind, part.number, point_.slot);
  }
  [[nodiscard]] bool is_read_here(const ChosenPart& part) const {
    return std::ranges::binary_search(part.readers, node_);
  }
  [[nodiscard]] bool is_sent_from_here(const ChosenPart& part) const {
    return !part.is_repetition && part.files.begin()->first == node_;
  }
  [[nodiscard]] PartHead head_of(const std::string& file) const {
    auto head = read_part_head(folder_.path() / file);
    if (!head) throw Damage(folder_.path() / file, "has been overwritten");
    return std::move(*head);
  }

  void noting_failure(const std::function<void()>& work) {
    try {
      with_heartbeat(work);
    } catch (const Error& error) {
      failure_ = error.what();
    }
  }

  bool all_succeeded() {
    const std::string failure = ask_root(channel_, kStartCall, failure_, first_text);
    if (channel_.is_root() && !failure.empty()) {
      log(LogLevel::warning, "passing over the recovery point at iteration {}: {}",
          point_.moment.iteration, failure);
    }
    return failure.empty();
  }

  void list() {
    folder_.sweep_others();
    files_ = folder_.list_parts();
    for (const std::string& file : files_) {
      try {
        if (const auto head = read_part_head(folder_.path() / file))
          held_.push_back({node_, file, head->label, head->replicas, head->file.size()});
      } catch (const Error& error) {
        log(LogLevel::warning, "passing over a recovery point: {}", error.what());
      }
    }
  }

  /// The ranks of a node take a stretch of the file each.
  void verify_file(const std::string& name) const {
    const std::vector<int>& ranks = channel_.roster().node(channel_.place().rank).ranks;
    const auto place = std::ranges::find(ranks, channel_.place().rank) - ranks.begin();
    const FileRecord record = head_of(name).file;
    read_in_shares(record.body_size / std::ssize(ranks), [&](int share, int shares) {
      const auto cut = [&](std::int64_t at) {
        return std::ssize(record.blocks) * ((place * shares) + at) / (std::ssize(ranks) * shares);
      };
      VerifiedFile{FolderSource{folder_.path()}, record}.verify(
          cut(share) * kBlockSize, (cut(share + 1) - cut(share)) * kBlockSize);
    });
  }

  /// If any file is damaged, that one is no longer held.
  bool verify() {
    using Finding = std::pair<std::pair<int, std::string>, std::string>;
    std::vector<Finding> own;
    for (const ChosenPart& part : point_.parts) {
      if (!part.files.contains(node_) || !(is_read_here(part) || is_sent_from_here(part))) continue;
      noting_failure([&] { verify_file(part.files.at(node_)); });
      if (!failure_.empty())
        own.push_back({{node_, part.files.at(node_)}, std::exchange(failure_, {})});
    }
    const auto found = ask_root(channel_, kStartCall, own,
                                [](std::vector<std::vector<Finding>>& all) { return joined(all); });
    for (const auto& [where, problem] : std::map(found.begin(), found.end())) {
      if (channel_.is_root()) {
        log(LogLevel::warning, "passing over a copy of the recovery point at iteration {}: {}",
            point_.moment.iteration, problem);
      }
      std::erase_if(held_,
                    [&](const HeldPart& one) { return std::pair{node_, one.file} == where; });
    }
    return found.empty();
  }

  /// Moves the point's parts into one slot, out of the way of new marks.
  void arrange() const {
    std::set<std::string> others{files_.begin(), files_.end()};
    std::int64_t needed = 0;
    for (const ChosenPart& part : point_.parts) {
      const auto file = part.files.find(node_);
      if (is_read_here(part) || file != part.files.end()) needed += part.bytes;
      if (file == part.files.end()) continue;
      others.erase(file->second);
      others.erase(name_of(part));
      posix_file_system().rename(folder_.path() / file->second, folder_.path() / name_of(part));
    }
    for (const std::string& file : others) void_part(*folder_.open(file));
    if (point_.name.empty()) return;
    folder_.create(false);
    folder_.require_room(needed);
  }

  void bring_missing() {
    for (const ChosenPart& part : point_.parts) {
      std::vector<int> receivers;
      for (const int node : part.readers) {
        if (!part.files.contains(node)) receivers.push_back(leader_of(node));
      }
      if (receivers.empty()) continue;
      const std::string name = name_of(part);
      const auto send = [&](const CreateFile& create) {
        send_copy([&] { return folder_.open(name); }, *create(name), false);
      };
      const auto receive = [this](const std::string& file) {
        auto copy = folder_.open(file);
        copy->resize(0);
        return copy;
      };
      try {
        relay(channel_, kStartCall, leader_of(part.files.begin()->first), receivers, send, receive);
      } catch (const IoError& error) {
        failure_ = error.what();
      }
    }
  }

  /// Gives each node a state.h5 that has only a head, whose index names the parts.
  Summary assemble(const AdoptPoint& adopt) {
    std::vector<Receipt> own;
    noting_failure([&] {
      for (const ChosenPart& part : point_.parts) {
        if (!is_leader_ || !is_sent_from_here(part)) continue;
        PartHead head = head_of(name_of(part));
        own.push_back({std::move(head.file), std::move(head.pieces)});
      }
    });
    const auto [summary, head] =
        ask_root(channel_, kStartCall, own, [&](std::vector<std::vector<Receipt>>& all) {
          Summary made{.iteration = point_.moment.iteration,
                       .world_size = point_.world_size,
                       .positions = point_.moment.positions,
                       .is_point = true};
          std::string text;
          noting_failure([&] {
            adopt(point_.name, point_.moment.time, made);
            text = encode_head(made, index_of(joined(all)));
          });
          return std::pair{made, text};
        });
    if (is_leader_) {
      noting_failure([&] {
        const auto file = folder_.open(std::string{kStateFile});
        file->resize(0);
        write_at(*file, 0, bytes_of(head));
      });
    }
    return summary;
  }

  Channel& channel_;
  const NodeFolder& folder_;
  int node_;
  bool is_leader_;
  std::vector<std::string> files_;
  std::vector<HeldPart> held_;
  ChosenPoint point_;
  std::string failure_;
};

}  // namespace

FoundPoint find_point(Channel& channel, const NodeFolder& folder, const Lineage& lineage,
                      const AdoptPoint& adopt) {
  return PointSearch{channel, folder}.run(lineage, adopt);
}

}  // namespace baton::detail
