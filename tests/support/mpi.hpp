#pragma once

// For tests that run on every rank. They use EXPECT and not ASSERT, since a rank that left a test
// early would be out of step with the others.

#include <baton/baton.hpp>

#include <gmock/gmock.h>
#include <mpi.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "support/scratch.hpp"

namespace baton::testing {

inline int rank() {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  return rank;
}

inline int world_size() {
  int size = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  return size;
}

inline bool on_any_rank(bool holds) {
  MPI_Allreduce(MPI_IN_PLACE, &holds, 1, MPI_CXX_BOOL, MPI_LOR, MPI_COMM_WORLD);
  return holds;
}

inline std::string text_from(int root, std::string text) {
  auto size = static_cast<int>(text.size());
  MPI_Bcast(&size, 1, MPI_INT, root, MPI_COMM_WORLD);
  text.resize(static_cast<std::size_t>(size));
  MPI_Bcast(text.data(), size, MPI_CHAR, root, MPI_COMM_WORLD);
  return text;
}

/// Runs `action` on rank 0 while the others wait.
inline void on_root(const std::function<void()>& action) {
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank() == 0) action();
  MPI_Barrier(MPI_COMM_WORLD);
}

/// Every file under `folder` by its path from there, with its contents.
inline std::map<std::string, std::string> files_in(const std::filesystem::path& folder) {
  std::map<std::string, std::string> files;
  for (const auto& entry : std::filesystem::recursive_directory_iterator{folder}) {
    if (entry.is_regular_file()) files[entry.path().lexically_relative(folder)] = slurp(entry);
  }
  return files;
}

/// Gives all ranks one scratch folder, and a trial in it.
class FitTest : public ::testing::Test {
 protected:
  FitTest() {
    if (rank() == 0) scratch_.emplace();
    folder = text_from(0, scratch_ ? scratch_->path() : "");
    config.storage = folder / "runs";
    config.experiment = "test";
    config.hang_timeout = Seconds{60};
  }
  ~FitTest() override { MPI_Barrier(MPI_COMM_WORLD); }

  Result finish(const std::function<void()>& train) const {  // NOLINT(modernize-use-nodiscard)
    Result result = fit(config, train);
    EXPECT_EQ(to_string(result.status), "finished") << result.error;
    return result;
  }

  /// Expects a refusal with the same message on every rank, and returns that.
  [[nodiscard]] std::string refusal(const std::function<void()>& train) const {
    const Result result = fit(config, train);
    EXPECT_EQ(to_string(result.status), "refused") << result.error;
    EXPECT_EQ(result.error, text_from(0, result.error));
    return result.error;
  }

  [[nodiscard]] std::filesystem::path trial_dir() const {
    return config.storage / "test" / (config.trial.empty() ? "main" : config.trial);
  }

  /// The iterations of the trial's checkpoints. Expects nothing else in their folder.
  [[nodiscard]] std::vector<std::int64_t> kept() const {
    std::map<std::string, std::int64_t> by_name;
    for (const auto& entry : std::filesystem::directory_iterator{trial_dir() / "checkpoints"}) {
      const std::string name = entry.path().filename();
      EXPECT_THAT(name, ::testing::StartsWith("checkpoint_"));
      if (name.starts_with("checkpoint_")) by_name[name] = std::stoll(name.substr(11));
    }
    std::vector<std::int64_t> iterations;
    iterations.reserve(by_name.size());
    for (const auto& entry : by_name) iterations.push_back(entry.second);
    MPI_Barrier(MPI_COMM_WORLD);
    return iterations;
  }

  std::filesystem::path folder;
  RunConfig config;

 private:
  std::optional<Scratch> scratch_;
};

}  // namespace baton::testing
