// Jobs whose ranks are stuck, or only seem to be.
//
//   stuck STORAGE SCENE

#include <baton/baton.hpp>
#include <baton/mpi.hpp>

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "support/forwarding_file_system.hpp"

namespace {

namespace session = baton::session;
using namespace std::chrono_literals;

constexpr auto kHangTimeout = 1s;
constexpr auto kSlow = 2 * kHangTimeout;

bool freezes_in_mpi = false;
bool leaves = false;

/// Once armed, it takes longer than the hang_timeout to open the next of the ranks' files.
class SlowStorage final : public baton::testing::ForwardingFileSystem {
 public:
  std::unique_ptr<baton::detail::File> open(const Path& path,
                                            baton::detail::OpenMode mode) override {
    if (path.filename().string().starts_with("rank-") && is_armed.exchange(false)) {
      std::this_thread::sleep_for(kSlow);
    }
    return ForwardingFileSystem::open(path, mode);
  }

  std::atomic<bool> is_armed = false;
};

void use_slow_storage(int slow_rank) {
  SlowStorage storage;
  const baton::detail::ScopedFileSystem scope{storage};
  const bool is_slow = session::get_world_rank() == slow_rank;
  std::vector<double> own(1 << 18, 1.0);
  baton::State state;
  state.per_rank("own", own);
  state.replicated("device", baton::external<float>(
                                 1, [](std::span<float> to) { to[0] = 1; },
                                 [&](std::span<const float>) {
                                   if (is_slow) std::this_thread::sleep_for(kSlow);
                                 }));
  storage.is_armed = is_slow;
  session::report({}, state);
  session::wait_for_checkpoint();

  storage.is_armed = is_slow;
  baton::Checkpoint::open(session::get_trial_dir() / "checkpoints/checkpoint_000002")
      .restore(state);
  session::barrier();
}

void compute() { std::this_thread::sleep_for(1h); }

void throw_on(int rank) {
  if (session::get_world_rank() == rank) throw std::runtime_error("out of memory");
}

void wait_in_mpi() {
  int never = 0;
  MPI_Recv(&never, 1, MPI_INT, MPI_ANY_SOURCE, 0, session::get_communicator(), MPI_STATUS_IGNORE);
}

void play(std::string_view scene) {
  session::report({});
  if (scene.starts_with("slow_storage_on_rank_")) {
    use_slow_storage(scene.back() - '0');
  } else if (scene == "freeze_inside_all_reduce") {
    std::vector<float> values(100000);
    freezes_in_mpi = session::get_world_rank() == 1;
    session::all_reduce(values, baton::Op::sum);
  } else if (scene == "exit") {
    if (session::get_world_rank() == 1) std::exit(0);
    session::barrier();
  } else if (scene == "fork") {
    const pid_t child = ::fork();
    if (child == 0) std::exit(0);
    ::waitpid(child, nullptr, 0);
  } else if (scene == "terminate_while_one_computes") {
    if (session::get_world_rank() == 1) compute();
    static_cast<void>(std::raise(SIGTERM));
    session::barrier();
  } else if (scene == "terminate_in_a_callback") {
    const auto never = [](std::span<float>) {
      static_cast<void>(std::raise(SIGTERM));
      compute();
    };
    session::report({}, baton::State{}.per_rank("device", baton::external<float>(1, never, {})));
  } else if (scene == "leave_between_fits") {
    leaves = session::get_world_rank() == 1;
  } else if (scene == "deadlock_in_mpi") {
    wait_in_mpi();
  } else if (scene == "swallow_a_failure_and_sleep") {
    throw_on(1);
    try {
      session::barrier();
    } catch (const baton::Error&) {
      compute();
    }
  } else {
    throw_on(scene.starts_with("rank_0") ? 0 : 1);
    if (scene == "throw_while_others_are_in_mpi") wait_in_mpi();
    if (scene == "throw_while_one_computes" && session::get_world_rank() == 0) session::barrier();
    compute();
  }
}

}  // namespace

// MPI's profiling interface is the one way to act between Baton's meeting and its blocking call.
// NOLINTNEXTLINE(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
extern "C" int MPI_Allreduce(const void* in, void* out, int count, MPI_Datatype type, MPI_Op op,
                             MPI_Comm communicator) {
  if (freezes_in_mpi) static_cast<void>(std::raise(SIGSTOP));
  return PMPI_Allreduce(in, out, count, type, op, communicator);
}

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const std::string_view scene = argv[2];
  baton::RunConfig config{.storage = argv[1]};
  if (scene.starts_with("slow") || scene.starts_with("freeze")) config.hang_timeout = kHangTimeout;
  if (scene.starts_with("deadlock")) config.step_timeout = 1s;
  if (scene.starts_with("terminate")) config.stop_timeout = 0s;
  const int code = baton::fit(config, [&] { play(scene); }).exit_code();
  if (scene != "leave_between_fits") return code;
  return leaves ? 3 : baton::fit(config, [] {}).exit_code();
}
