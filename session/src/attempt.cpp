#include "session/attempt.hpp"

#include <baton/error.hpp>

#include <fmt/core.h>
#include <sysexits.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <future>
#include <thread>
#include <utility>

#include "channel/transport.hpp"
#include "core/log.hpp"
#include "core/process.hpp"
#include "core/secrets.hpp"

namespace baton::detail {
namespace {

/// What the exit handler needs, which runs after attempts and static objects are gone.
struct ExitPlan {
  std::atomic<Attempt*> attempt = nullptr;
  std::atomic<pid_t> process = 0;
  bool finalizes_mpi = false;
  int agreed_code = 0;
  bool has_ended_one = false;
};
constinit ExitPlan exit_plan;
/// Keeps the attempt alive for another thread.
constinit std::mutex attempt_mutex;

/// For when MPI may never return.
void exit_soon(int code, std::chrono::seconds delay = std::chrono::seconds{2}) {
  std::thread{[code, delay] {
    std::this_thread::sleep_for(delay);
    std::_Exit(code);
  }}.detach();
}

}  // namespace

int Ending::exit_code() const {
  constexpr std::array kCodes{1, 2, EX_TEMPFAIL};
  return kCodes.at(static_cast<std::size_t>(kind));
}

Ending ending_for_current_exception() {
  try {
    throw;
  } catch (const Stop&) {
    return {Ending::Kind::stopped, "train was left without a checkpoint"};
  } catch (const Refusal& refusal) {
    return {Ending::Kind::refused, redact_known(refusal.what())};
  } catch (const std::exception& error) {
    return {Ending::Kind::failed, redact_known(error.what())};
  } catch (const std::string& text) {
    return {Ending::Kind::failed, redact_known(text)};
  } catch (const char* text) {
    return {Ending::Kind::failed, redact_known(text)};
  } catch (...) {
    return {Ending::Kind::failed, "an exception that is no std::exception"};
  }
}

Attempt::Attempt(bool is_supervised) {
  if (Attempt* none = nullptr; !exit_plan.attempt.compare_exchange_strong(none, this)) {
    throw Refusal("baton::fit was called while it was running");
  }
  // Before MPI starts, which is slow: a signal in that time would otherwise kill the rank.
  signal_catcher_.emplace(is_supervised);
}

Attempt::~Attempt() {
  const std::scoped_lock lock{attempt_mutex};
  exit_plan.attempt = nullptr;
}

bool Attempt::is_under_way() {
  const Attempt* attempt = exit_plan.attempt;
  // If the lock is taken, it is being aborted already.
  const std::unique_lock lock{attempt_mutex, std::try_to_lock};
  return attempt != nullptr &&
         (!lock || (exit_plan.attempt == attempt && attempt->state_ != State::ended));
}

void Attempt::lose_rank() {
  if (exit_plan.process != 0 && exit_plan.process != ::getpid()) return;  // A forked child.
  const std::scoped_lock lock{attempt_mutex};
  Attempt* attempt = exit_plan.attempt;
  if (attempt == nullptr || attempt->state_ == State::ended) return;
  std::unique_lock own{attempt->mutex_};
  const auto describe = attempt->rescuer_.describe_loss;
  own.unlock();
  attempt->abort_process({Ending::Kind::failed, describe ? describe() + attempt->when() : ""},
                         kLostRankCode);
}

void Attempt::start_mpi() {
  if (Transport::start_mpi()) exit_plan.finalizes_mpi = true;
  // Handlers run in reverse order, so this one comes before any that MPI has registered.
  static const bool is_registered = ::on_exit(at_process_exit, nullptr) == 0;
  if (!is_registered) throw Error("cannot arrange to finalize MPI at exit");
  exit_plan.process = ::getpid();
}

bool Attempt::follows_stop() { return exit_plan.has_ended_one && is_job_stopping(); }

void Attempt::end_if_forked() {
  if (exit_plan.process == ::getpid()) return;
  const bool has_failed = std::current_exception() != nullptr;
  if (has_failed) {
    const std::string line =
        fmt::format("a forked child has failed: {}\n", ending_for_current_exception().message);
    static_cast<void>(std::fputs(line.c_str(), stderr));
  }
  static_cast<void>(std::fflush(nullptr));
  std::_Exit(has_failed ? 1 : 0);
}

void Attempt::begin_ending(const Ending& ending) {
  is_unwinding_ = true;
  if (state_ == State::failing) return;
  std::unique_lock lock{mutex_};
  ending_ = ending;
  state_ = ending.kind == Ending::Kind::stopped ? State::stopping : State::failing;
  const Recorder recorder = recorder_;
  lock.unlock();
  // Record the reason now: a rank that never unwinds gets the job aborted.
  if (state_ == State::failing && current_place().rank == 0 && (!recorder || recorder(ending))) {
    log_message(LogLevel::error, ending.message);
  }
}

void Attempt::throw_if_unwinding() const {
  if (!is_unwinding_) return;
  const auto [kind, message] = ending().value_or(Ending{});
  if (kind == Ending::Kind::stopped) throw Stop{};
  if (kind == Ending::Kind::refused) throw Refusal(message);
  throw Error(message);
}

void Attempt::end(int exit_code) {
  state_ = State::ended;
  exit_plan.agreed_code = exit_code;
  exit_plan.has_ended_one = true;
  if (exit_code != 0) forget_user_signal();
}

void Attempt::abort_job(const Ending& ending) {
  const int code = prepare_abort(ending, ending.exit_code());
  Transport::abort(code);
  std::_Exit(code);
}

void Attempt::abort_process(const Ending& ending, int exit_code) {
  std::_Exit(prepare_abort(ending, exit_code));
}

int Attempt::prepare_abort(const Ending& ending, int exit_code) {
  std::call_once(aborted_, [&] {
    abort_code_ = exit_code;
    std::unique_lock lock{mutex_};
    std::packaged_task<bool()> record{
        [ending, recorder = recorder_] { return !recorder || recorder(ending); }};
    const auto rescue = rescuer_.rescue;
    lock.unlock();
    if (rescue) {
      exit_soon(exit_code, std::chrono::minutes{1});  // It may wait for a frozen rank.
      rescue();
    }
    exit_soon(exit_code);
    if (ending.message.empty()) return;

    // The storage may be what is stuck, so it gets a moment and no more.
    std::future<bool> is_first = record.get_future();
    std::thread{std::move(record)}.detach();
    if (is_first.wait_for(std::chrono::seconds{1}) != std::future_status::ready || is_first.get()) {
      log_message(ending.kind == Ending::Kind::stopped ? LogLevel::warning : LogLevel::error,
                  ending.message);
    }
    if (::ftrylockfile(stdout) == 0) {
      static_cast<void>(std::fflush(stdout));
      ::funlockfile(stdout);
    }
  });
  return abort_code_;
}

/// MPI_Finalize waits for every rank, so a process that leaves by itself must not simply call it.
void Attempt::at_process_exit(int code, void* /*unused*/) {
  if (exit_plan.process != ::getpid()) return;  // A forked child, which is no rank.
  if (Attempt* attempt = exit_plan.attempt) {
    std::unique_lock lock{attempt->mutex_};
    attempt->rescuer_ = {};  // Static arrays are gone by now.
    const Ending ending{
        Ending::Kind::failed,
        fmt::format("{} called exit({}) inside fit{}", attempt->rank_name_, code, attempt->when())};
    lock.unlock();
    attempt->abort_process(ending, code == 0 ? 1 : code);  // The run has not finished.
  }
  if (!exit_plan.finalizes_mpi) return;

  // A scheduler's second signal must not replace the exit code of a run that has already stopped.
  ignore_stop_signals();
  // Once one rank has exited with a code other than 0, the launcher may kill this one.
  static_cast<void>(std::fflush(nullptr));
  // The other ranks may know nothing of this failure, and never come.
  if (code != 0 && code != exit_plan.agreed_code) exit_soon(code);
  Transport::finalize_mpi();
}

std::optional<Ending> Attempt::ending() const {
  const std::scoped_lock lock{mutex_};
  return ending_;
}

void Attempt::set_recorder(Recorder recorder) {
  const std::scoped_lock lock{mutex_};
  recorder_ = std::move(recorder);
}

void Attempt::set_rescuer(Rescuer rescuer) {
  const std::scoped_lock lock{mutex_};
  rescuer_ = std::move(rescuer);
}

void Attempt::set_rank_name(std::string name) {
  const std::scoped_lock lock{mutex_};
  rank_name_ = std::move(name);
}

std::string Attempt::when() const {
  const std::int64_t iteration = iteration_.load(std::memory_order_relaxed);
  return iteration == 0 ? "" : fmt::format(" (iteration {})", iteration);
}

}  // namespace baton::detail
