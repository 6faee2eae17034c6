#include "trial/owner.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <thread>

#include "core/address.hpp"
#include "core/files.hpp"
#include "core/json.hpp"
#include "core/process.hpp"
#include "core/scheduler.hpp"
#include "core/text.hpp"
#include "trial/bucket_lease.hpp"

namespace baton::detail {
namespace {

constexpr std::string_view kPrefix = ".owner-";
constexpr std::int64_t kRecordSize = 1024;

/// Clocks may differ, so a heartbeat's time decides only if it is very old or very recent.
Owner::Life life_by_heartbeat(const Owner& owner, bool must_beat) {
  const double age = unix_time() - owner.heartbeat;
  if (age > kSurelyDead.count()) return Owner::Life::dead;
  return !must_beat && std::abs(age) < 2 ? Owner::Life::alive : Owner::Life::unknown;
}

std::string identity_of(const Path& folder) {
  const auto [device, inode] = file_system().status(folder).identity;
  return fmt::format("{}:{}", device, inode);
}

}  // namespace

Owner Owner::self(const Path& trial_dir) {
  const auto facts = inspect_process(::getpid());
  // Without /proc, a later process with this pid would look the same, so only heartbeats count.
  return {host_name(),
          facts ? machine_id() : "",
          ::getpid(),
          facts ? facts->start_time : 0,
          ::getppid(),
          scheduler_job_id().value_or("").substr(0, 100),
          unix_time(),
          unix_time(),
          identity_of(trial_dir)};
}

std::optional<Owner> Owner::decode(const std::string& text) {
  try {
    const Json json = parse_json(text);
    const auto process_at = [&](const char* key) {
      return static_cast<int>(whole_number_at(json, key, std::numeric_limits<int>::max()));
    };
    return Owner{json.at("host"),         json.at("machine"),
                 process_at("pid"),       whole_number_at(json, "process_start"),
                 process_at("launcher"),  json.at("job"),
                 json.at("since"),        json.at("heartbeat"),
                 json.value("folder", "")};
  } catch (const Json::exception&) {
    return std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::string Owner::encode() const {
  const Json json{{"host", host},         {"machine", machine},
                  {"pid", pid},           {"process_start", process_start},
                  {"launcher", launcher}, {"job", job},
                  {"since", since},       {"heartbeat", heartbeat},
                  {"folder", folder}};
  return fmt::format("{:<{}}\n", dump_json(json), kRecordSize - 1);
}

std::string Owner::describe() const {
  return fmt::format("process {} on {}{}, since {}", pid, host,
                     job.empty() ? "" : fmt::format(" (job {})", job), utc_time(since));
}

Owner::Life Owner::life(const Path& trial_dir) const {
  if (machine != machine_id()) return Life::unknown;
  if (!may_be_alive(pid, process_start)) return Life::dead;
  if (!folder.empty() && folder != identity_of(trial_dir)) return Life::unknown;
  const auto facts = inspect_process(pid);
  return facts && facts->parent == launcher ? Life::alive : Life::unknown;
}

Path owner_file_path(const Path& trial_dir, const std::string& token) {
  return trial_dir / (std::string{kPrefix} + token);
}

std::string token_of(const Path& owner_file) {
  return owner_file.filename().string().substr(kPrefix.size());
}

Path permit_path(const Path& owner_file) {
  return owner_file.parent_path() / (".permit-" + token_of(owner_file));
}

void ask_to_stop(const OwnerFile& owner) {
  if (is_address(owner.path)) {
    bucket::put(owner.path, "stop\n");
  } else {
    file_system().remove(permit_path(owner.path));
  }
}

std::optional<OwnerFile> read_owner_file(const Path& path) {
  try {
    return OwnerFile{path,
                     read_text(*file_system().open(path, OpenMode::read), 0, 4 * kRecordSize)};
  } catch (const IoError& error) {
    if (!error.is_missing()) throw;
    return std::nullopt;
  }
}

std::vector<OwnerFile> read_owner_files(const Path& trial_dir) {
  std::vector<OwnerFile> files;
  for (const std::string& name : file_system().list(trial_dir)) {
    if (!name.starts_with(kPrefix)) continue;
    if (auto file = read_owner_file(trial_dir / name)) files.push_back(std::move(*file));
  }
  return files;
}

std::optional<OwnerFile> find_live_owner(const Path& trial_dir, bool must_beat) {
  if (is_address(trial_dir)) return find_bucket_owner(trial_dir);
  const std::vector<OwnerFile> before = read_owner_files(trial_dir);
  const auto deadline = std::chrono::steady_clock::now() + kLeaseTimeout;
  for (auto files = before;; files = read_owner_files(trial_dir)) {
    bool is_in_doubt = false;
    for (const OwnerFile& file : files) {
      const auto owner = Owner::decode(file.text);
      Owner::Life life = owner ? owner->life(trial_dir) : Owner::Life::unknown;
      if (life == Owner::Life::unknown && owner) {
        const bool has_changed = std::ranges::count(before, file.text, &OwnerFile::text) == 0;
        life = has_changed ? Owner::Life::alive : life_by_heartbeat(*owner, must_beat);
      }
      if (life == Owner::Life::alive) return file;
      is_in_doubt = is_in_doubt || life == Owner::Life::unknown;
    }
    if (!is_in_doubt || std::chrono::steady_clock::now() > deadline) return std::nullopt;
    std::this_thread::sleep_for(kHeartbeatPeriod / 5);
  }
}

}  // namespace baton::detail
