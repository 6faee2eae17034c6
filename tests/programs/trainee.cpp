// A small training job for the tests of whole processes. Its arguments are key=value:
//
//   storage trial steps keep interval mtbf time_limit stop_timeout hang_timeout step_timeout
//   lr=X            a param; may_change=1 lets it change
//   metric=KEY      ranks checkpoints: by score, or by falling, which makes the oldest the best
//   resume_from=P   another run's checkpoint
//   save_every=N    0 saves only when asked; never_save=1 not even then
//   elements=N      of the replicated weights, and of the sharded moments (1000)
//   per_rank=0      leaves out the state that ties a run to its number of ranks; per_rank=engine
//                  keeps the random engine
//   table=N         adds a per-rank array of N elements for each step so far, and a sharded one of
//                   N rows, whose slices go against the order of the ranks; slip=R moves rank R's
//   ahead=R         rank R takes a batch before the loop
//   fence=1         saves with a CopyFence
//   protect=HOW     fence, plain (with none), no_wait or late_wait. A step then sleeps before its
//                  all_reduce. moments=N sizes those apart; differ=1 makes the ranks' weights
//                  differ
//   fail_from=N     throws if it resumes from iteration N
//   then_steps=N   calls fit again, with steps=N
//   files=P        reports folders under P in place of a State; see `train_with_files`
//   step_ms=N       how long a step takes
//   swallow=1       wraps each step in catch (...)
//   catch_saves=1   catches a failed save and goes on
//   at=N rank=R do=WHAT   misbehaves before report N, on one rank or (rank=-1) on all; see `act`.
//                  With early=1 it does so before the step; with once=1 in one attempt only
//
// Each rank ends by printing its Result.

#include <baton/baton.hpp>

#include <fmt/core.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <random>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "session/active_session.hpp"
#include "support/options.hpp"

namespace {

namespace session = baton::session;
using baton::Seconds;
using baton::testing::Options;

/// Whole numbers, so that the weights come out the same on any number of ranks. Each step folds in
/// its samples, so a step that is lost, repeated or out of order changes the end state.
class Model {
 public:
  explicit Model(const Options& options)
      : weights_(static_cast<std::size_t>(options.whole("elements", 1000))),
        noise_(static_cast<unsigned>(session::get_world_rank())) {
    const std::int64_t moments = options.whole("moments", std::ssize(weights_));
    const auto cut = [&](int rank) { return moments * rank / session::get_world_size(); };
    if (options.has("differ")) weights_[weights_.size() / 7] = session::get_world_rank();
    offset_ = cut(session::get_world_rank());
    moments_.resize(static_cast<std::size_t>(cut(session::get_world_rank() + 1) - offset_));
    state.replicated("model/weights", weights_);
    state.sharded("moments", moments_, {.offset = offset_, .total = moments});
    const std::string per_rank = options.text("per_rank");
    if (per_rank != "0") state.per_rank("noise", noise_);
    if (per_rank != "0" && per_rank != "engine") state.per_rank("drawn", drawn_);
    if (options.has("table")) add_table(options);
  }

  double step(const baton::Batch& batch, std::string_view protection) {
    std::vector<std::uint64_t> gradient{0};
    for (const std::int64_t index : batch.indices())
      gradient[0] += static_cast<std::uint64_t>(index * index);
    session::all_reduce(gradient, baton::Op::sum);
    if (protection == "fence") fence.wait();
    for (std::size_t i = 0; i < weights_.size(); ++i)
      weights_[i] = (weights_[i] * 31) + gradient[0] + i;
    for (std::size_t i = 0; i < moments_.size(); ++i) {
      moments_[i] = (moments_[i] * 7) + weights_[static_cast<std::size_t>(offset_) + i];
    }
    if (protection == "late_wait") fence.wait();
    drawn_ += noise_();
    for (std::size_t i = 0; i < table_.size(); ++i) table_[i] += gradient[0] * (table_offset_ + i);
    past_.insert(past_.end(), growth_, drawn_);
    return static_cast<double>(weights_[0] % 1000);
  }

  baton::State state;

 private:
  void add_table(const Options& options) {
    const std::int64_t rows = options.whole("table");
    const int rank = session::get_world_rank();
    const auto cut = [&](int at) { return rows - (rows * at / session::get_world_size()); };
    table_offset_ = static_cast<std::size_t>(3 * cut(rank + 1));
    table_.resize(static_cast<std::size_t>(3 * cut(rank)) - table_offset_);
    const std::int64_t first = cut(rank + 1) + (options.whole("slip", -1) == rank ? -1 : 0);
    state.sharded("table", table_, {.offset = 3 * first, .shape = {rows, 3}});
    if (options.text("per_rank") == "0") return;
    growth_ = static_cast<std::size_t>(rows);
    state.per_rank("past", past_);
  }

  std::vector<std::uint64_t> weights_;
  std::vector<std::uint64_t> moments_;
  std::int64_t offset_ = 0;
  std::mt19937 noise_;
  std::uint64_t drawn_ = 0;
  std::vector<std::uint64_t> table_;
  std::size_t table_offset_ = 0;
  std::vector<std::uint64_t> past_;
  std::size_t growth_ = 0;

 public:
  baton::CopyFence fence;
};

enum class Then : std::uint8_t { report, skip_report, leave };

Then act(const std::string& what) {
  constexpr std::string_view kDurable = "durable_then_";
  const std::map<std::string, int> signals{{"SIGKILL", SIGKILL},
                                           {"SIGSTOP", SIGSTOP},
                                           {"SIGUSR1", SIGUSR1},
                                           {"SIGTERM", SIGTERM},
                                           {"SIGINT", SIGINT}};
  if (what == "throw") throw std::runtime_error("the loss exploded");
  if (what == "exit") std::_Exit(1);
  if (what == "return") return Then::leave;
  if (what == "skip") return Then::skip_report;
  if (what == "barrier") {
    session::barrier();
  } else if (what == "sleep") {
    std::this_thread::sleep_for(std::chrono::hours{1});
  } else if (what.starts_with(kDurable)) {
    session::wait_for_checkpoint();
    if (what.ends_with("KILL") || session::get_world_rank() == 0)
      return act(what.substr(kDurable.size()));
  } else if (what == "fork_and_throw") {
    if (::fork() == 0) throw std::runtime_error("the child's own error");
    ::wait(nullptr);
  } else {
    static_cast<void>(std::raise(signals.at(what)));
  }
  return Then::report;
}

/// Returns whether to go on.
bool run_step(const Options& options, Model& model, const baton::Batch& batch) {
  const std::int64_t iteration = batch.step() + 1;
  const auto rest = [&] {
    std::this_thread::sleep_for(std::chrono::milliseconds{options.whole("step_ms")});
  };
  const std::int64_t actor = options.whole("rank");
  const bool acts =
      iteration == options.whole("at") && (actor < 0 || actor == session::get_world_rank()) &&
      (!options.has("once") || create_directory(session::get_trial_dir().parent_path() / "acted"));
  if (acts && options.has("early")) act(options.text("do"));
  if (options.has("protect")) rest();
  const double score = model.step(batch, options.text("protect"));
  if (!options.has("protect")) rest();

  if (acts && !options.has("early")) {
    if (const Then then = act(options.text("do")); then != Then::report) return then != Then::leave;
  }
  baton::Metrics metrics{{"score", score},
                         {"samples", baton::sum(static_cast<double>(batch.size()))}};
  if (options.text("metric") == "falling") metrics.set("falling", -iteration);
  const std::int64_t every = options.whole("save_every", 5);
  // Not on the last batch, so that a test can end with unsaved steps.
  const bool is_due = (every > 0 && iteration % every == 0) || baton::detail::is_save_due();
  if (is_due && options.has("fence")) {
    baton::CopyFence fence;
    session::report(metrics, model.state, fence);
    fence.wait();
  } else if (is_due && !options.has("never_save")) {
    session::report(metrics, model.state);
  } else {
    session::report(metrics);
  }
  return true;
}

/// Each step adds the rank's number to a file of its own, and reports that with one that all have.
void train_with_files(const std::filesystem::path& root, std::int64_t steps) {
  const std::string rank = std::to_string(session::get_world_rank());
  const std::filesystem::path folder = root / rank;
  std::string text;
  if (const auto checkpoint = session::get_checkpoint()) {
    std::ifstream{checkpoint->as_directory() / "ranks" / rank} >> text;
  }
  for (const baton::Batch& batch :
       session::get_dataset_shard()->batches({.global_size = 8, .steps = steps})) {
    text += rank;
    std::filesystem::create_directories(folder / "ranks");
    std::ofstream{folder / "ranks" / rank} << text;
    std::ofstream{folder / "common"} << "alike";
    session::report({{"step", batch.step()}}, baton::Checkpoint::from_directory(folder, true));
  }
}

void restore_and_protect(const Options& options, Model& model) {
  if (const auto checkpoint = session::get_checkpoint()) {
    checkpoint->restore(model.state);
    if (checkpoint->iteration() == options.whole("fail_from"))
      throw std::runtime_error("bad point");
  }
  if (options.text("protect") == "plain") {
    session::protect(model.state);
  } else if (options.has("protect")) {
    session::protect(model.state, model.fence);
  }
}

void train(const Options& options, std::int64_t steps) {
  Model model{options};
  restore_and_protect(options, model);
  baton::DatasetShard* shard = session::get_dataset_shard();
  if (options.whole("ahead", -1) == session::get_world_rank()) {
    for ([[maybe_unused]] const auto& batch : shard->batches({.global_size = 8, .steps = 1})) {
    }
  }
  for (const baton::Batch& batch : shard->batches({.global_size = 8, .steps = steps})) {
    try {
      if (!run_step(options, model, batch)) return;
    } catch (const baton::Error& error) {
      if (!options.has("catch_saves") && !options.has("swallow")) throw;
      if (session::get_world_rank() == 0 && options.has("catch_saves"))
        fmt::print("caught: {}\n", error.what());
    } catch (...) {
      if (!options.has("swallow")) throw;
    }
  }
}

baton::RunConfig configure(const Options& options) {
  baton::RunConfig config{
      .storage = options.text("storage"), .experiment = "test", .trial = options.text("trial")};
  config.checkpoints = {.interval = Seconds{options.real("interval")},
                        .mean_time_between_failures = Seconds{options.real("mtbf")}};
  if (options.has("keep")) config.checkpoints.keep = options.whole("keep");
  config.checkpoints.metric = options.text("metric");
  config.checkpoints.order = baton::Order::max;
  config.datasets["train"] = baton::Dataset::range(50);
  config.params = {{"lr", options.real("lr", 0.1)}};
  if (options.has("may_change")) config.may_change = {"lr"};
  config.resume_from = options.text("resume_from");
  if (options.has("time_limit")) config.time_limit = Seconds{options.real("time_limit")};
  config.stop_timeout = Seconds{options.real("stop_timeout", config.stop_timeout.count())};
  config.hang_timeout = Seconds{options.real("hang_timeout", config.hang_timeout.count())};
  config.step_timeout = Seconds{options.real("step_timeout")};
  return config;
}

baton::Result fit(const Options& options, std::int64_t steps) {
  return baton::fit(configure(options), [&] {
    if (options.has("files")) {
      train_with_files(options.text("files"), steps);
    } else {
      train(options, steps);
    }
  });
}

}  // namespace

int main(int argc, char** argv) {
  const Options options{argc, argv};
  baton::Result result = fit(options, options.whole("steps", 20));
  if (result.exit_code() == 0 && options.has("then_steps")) {
    result = fit(options, options.whole("then_steps"));
  }
  fmt::print("result {} latest {}\n", to_string(result.status),
             result.latest_checkpoint ? result.latest_checkpoint->iteration() : 0);
  if (const auto& good = result.earliest_good_checkpoint) {
    fmt::print("earliest good {}\n", good->iteration());
  }
  if (result.best_model) fmt::print("best model {}\n", result.best_model->iteration());
  static_cast<void>(std::fflush(stdout));
  return result.exit_code();
}
