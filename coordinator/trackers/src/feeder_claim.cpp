#include "trackers/feeder_claim.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <sstream>
#include <utility>

#include "core/files.hpp"
#include "core/process.hpp"
#include "core/threads.hpp"

namespace baton::detail {
namespace {

constexpr std::chrono::milliseconds kFeederHeartbeat{500};
/// A holder whose file stays the same this long is taken for dead.
constexpr std::chrono::seconds kFeederTimeout{7};
/// The length never changes, since a client may cache it.
constexpr std::int64_t kClaimSize = 256;

/// A token, and then what tells another process of this machine whether this one lives.
std::string describe_feeder() {
  const auto facts = inspect_process(::getpid());
  return fmt::format("{} {} {} {}\n", random_token(), ::getpid(), facts ? facts->start_time : 0,
                     facts ? machine_id() : "unknown");
}

/// A process that lives proves nothing: this may be a copy of its trial.
bool is_dead_feeder(const std::string& text) {
  std::istringstream words{text};
  std::string token;
  int pid = 0;
  std::int64_t start_time = 0;
  std::string machine;
  std::getline(words >> token >> pid >> start_time >> std::ws, machine);
  return pid > 0 && machine == machine_id() && !may_be_alive(pid, start_time);
}

// The file is opened anew each time, since NFS publishes at a close and looks at an open.
std::string read_claim(const Path& path) {
  return read_text(*file_system().open(path, OpenMode::read), 0, kClaimSize);
}

void write_claim(const Path& path, const std::string& text) {
  const auto file = file_system().open(path, OpenMode::update);
  write_at(*file, 0, bytes_of(fmt::format("{:<{}}\n", text, kClaimSize - 1)));
  file->close();
}

}  // namespace

bool create_if_absent(const Path& path) {
  try {
    file_system().open(path, OpenMode::create)->close();
    return true;
  } catch (const IoError& error) {
    if (error.code() != EEXIST) throw;
    return false;
  }
}

FeederClaim::FeederClaim(Path file) : file_(std::move(file)), holder_(describe_feeder()) {}

FeederClaim::Outcome FeederClaim::try_take() {
  heartbeat_ = {};
  const Path turn = file_.native() + ".turn";
  if (!create_if_absent(turn)) {
    if (!blocked_since_) blocked_since_ = Clock::now();
    if (Clock::now() - *blocked_since_ > kFeederTimeout) {  // Its maker died.
      file_system().remove(turn);
      blocked_since_.reset();
    }
    return Outcome::in_doubt;
  }
  blocked_since_.reset();

  Outcome outcome = Outcome::in_doubt;
  try {
    outcome = judge(create_if_absent(file_) ? "" : read_claim(file_));
    if (outcome == Outcome::taken) write_claim(file_, holder_);
  } catch (...) {
    file_system().remove(turn);
    throw;
  }
  file_system().remove(turn);
  if (outcome != Outcome::taken) return outcome;

  seen_.clear();
  heartbeat_ = start_ticker(kFeederHeartbeat,
                            [this] { rewrite_if_held(fmt::format("{}{}", holder_, unix_time())); });
  return outcome;
}

FeederClaim::Outcome FeederClaim::judge(const std::string& text) {
  const bool is_free = text.find_first_not_of(" \n") == std::string::npos;
  if (is_free || text.starts_with(holder_) || is_dead_feeder(text)) return Outcome::taken;
  if (text == seen_) {
    return Clock::now() - seen_since_ > kFeederTimeout ? Outcome::taken : Outcome::in_doubt;
  }
  seen_since_ = Clock::now();
  return std::exchange(seen_, text).empty() ? Outcome::in_doubt : Outcome::held_elsewhere;
}

bool FeederClaim::is_held() const {
  try {
    return read_claim(file_).starts_with(holder_);
  } catch (const IoError& error) {
    if (error.code() != ENOENT && error.code() != ESTALE) throw;
    return false;
  }
}

void FeederClaim::rewrite_if_held(const std::string& text) const noexcept {
  try {
    if (is_held()) write_claim(file_, text);
  } catch (const IoError&) {
    // If it lasts, another process takes over, as from one that has died.
  }
}

void FeederClaim::release() noexcept {
  if (!heartbeat_.joinable()) return;
  heartbeat_ = {};
  rewrite_if_held("");
}

}  // namespace baton::detail
