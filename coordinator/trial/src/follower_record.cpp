#include "follower_record.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <ranges>

#include "core/address.hpp"
#include "core/files.hpp"
#include "core/json.hpp"
#include "core/log.hpp"
#include "core/process.hpp"
#include "trial/checkpoint_follower.hpp"
#include "trial/owner.hpp"
#include "trial/scores.hpp"

namespace baton::detail {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SavePoint, attempt, iteration)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(FollowerRecord, trial_id, backlog, done, in_hand)

namespace {

constexpr std::string_view kProgressFile = "progress.json";
constexpr std::string_view kSkippedFile = "skipped.json";
/// Longer than a lease's, since a hold that is given up too early loses a checkpoint.
constexpr std::chrono::seconds kHoldTimeout{15};

/// The default value if the file is missing or damaged.
template <typename T>
T read_json_file(const Path& path) {
  file_system().refresh(path);
  if (!path_exists(path)) return {};
  try {
    return Json::parse(read_file(path, std::int64_t{1} << 20)).get<T>();
  } catch (const Json::exception&) {
    return {};
  }
}

}  // namespace

FollowerRecord FollowerRecord::read(const Path& folder, const std::string& trial_id) {
  const auto record = read_json_file<FollowerRecord>(folder / kProgressFile);
  return record.trial_id == trial_id ? record : FollowerRecord{trial_id, record.backlog};
}

void FollowerRecord::write(const Path& folder) const {
  put_small_file(folder / kProgressFile, dump_json(*this) + "\n");
}

Iterations FollowerRecord::held(const CheckpointCatalog::Cache& checkpoints) const {
  Iterations all;
  for (const auto& [iteration, checkpoint] : checkpoints | std::views::reverse) {
    const SavePoint point = save_point_of(checkpoint->summary());
    if (point <= done) break;
    if (point == in_hand || std::ssize(all) < backlog) all.insert(iteration);
  }
  return all;
}

std::vector<SavePoint> read_skipped(const Path& folder) {
  return read_json_file<std::vector<SavePoint>>(folder / kSkippedFile);
}

Holds::Holds(const Path& location) : folder_(location / kFollowersFolder) {}

void Holds::look(const std::string& trial_id) {
  followers_.clear();
  file_system().refresh(folder_);
  for (const std::string& name : list_if_present(folder_)) {
    const Path folder = folder_ / name;
    file_system().refresh(folder);
    if (file_system().status(folder).type != FileType::directory) continue;
    followers_.push_back({folder, FollowerRecord::read(folder, trial_id), is_alive(folder)});
  }
}

bool Holds::is_alive(const Path& folder) {
  if (is_address(folder)) return find_live_owner(folder).has_value();
  const auto now = std::chrono::steady_clock::now();
  return std::ranges::any_of(read_owner_files(folder), [&](const OwnerFile& file) {
    const auto owner = Owner::decode(file.text);
    const Owner::Life life = owner ? owner->life(folder) : Owner::Life::unknown;
    if (life != Owner::Life::unknown) return life == Owner::Life::alive;
    auto& [text, since] = heartbeats_[file.path];
    if (std::exchange(text, file.text) != file.text) since = now;
    return now - since < kHoldTimeout &&
           (!owner || unix_time() - owner->heartbeat < kSurelyDead.count());
  });
}

Iterations Holds::held(const CheckpointCatalog::Cache& checkpoints) const {
  Iterations all;
  for (const Seen& follower : followers_) {
    if (follower.is_alive) all.merge(follower.record.held(checkpoints));
  }
  return all;
}

void Holds::note_skipped(std::span<const SavePoint> checkpoints) {
  constexpr std::size_t kMostNamed = 10'000;
  for (const Seen& follower : followers_) {
    const auto is_done = [&](SavePoint one) { return one <= follower.record.done; };
    if (std::ranges::all_of(checkpoints, is_done)) continue;
    if (warned_of_.insert(follower.folder).second) {
      log(LogLevel::warning, "the follower {} {}, so checkpoints are pruned before it has had them",
          follower.folder.filename().string(),
          follower.is_alive ? "is behind by more than its backlog" : "is not running");
    }
    std::vector<SavePoint> skipped = read_skipped(follower.folder);
    std::erase_if(skipped, is_done);
    if (skipped.size() >= kMostNamed) continue;
    std::ranges::remove_copy_if(checkpoints, std::back_inserter(skipped), is_done);
    std::ranges::sort(skipped);
    skipped.erase(std::ranges::unique(skipped).begin(), skipped.end());
    skipped.resize(std::min(skipped.size(), kMostNamed));
    put_small_file(follower.folder / kSkippedFile, dump_json(skipped) + "\n");
  }
}

}  // namespace baton::detail
