#pragma once

// A small training run on a simulated disk, which keeps track of what Baton promises it.

#include <baton/result.hpp>

#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "support/simulated_disk.hpp"

namespace baton::testing {

inline constexpr std::string_view kTrial = "/runs/test/main";
/// The run saves at every even iteration, and keeps the latest and this one, which scores best.
inline constexpr std::int64_t kBest = 2;

/// `rank_files` plays three ranks on one thread, with a Trial but no session, and cannot resume.
/// The other two run in `fit`.
enum class Format : std::uint8_t { state, directory, rank_files };

/// What the runs so far have been told, and so what no crash may take back.
struct Promises {
  std::set<std::int64_t> durable{};
  std::int64_t reported = 0;  ///< The highest iteration that was ever begun.
  std::int64_t finished_at = 0;
  std::string trial_id{};
  std::set<std::string> journal_text{};  ///< Stays in the journal or in logs/.
  std::int64_t damaged = 0;              ///< An iteration that the test itself has damaged.
};

struct Moment {
  Disk disk{};
  Promises promises{};
  std::string label{};

  [[nodiscard]] Moment after(const PowerCut& cut) const;
};

using Complaints = std::vector<std::string>;

struct Plan {
  Format format = Format::state;
  std::int64_t steps = 7;
  std::function<Fate(const Operation&)> fate{};
  bool keeps_moments = false;
};

struct Attempt {
  Result result{};
  std::vector<std::int64_t> failed_saves{};  ///< The program catches each, and goes on.
  Complaints complaints{};
  std::vector<Operation> operations{};  ///< Baton's, not the program's own.
  std::vector<Moment> moments{};        ///< After each change to the disk or to the promises.
  Moment end{};
};

Attempt attempt(const Moment& start, const Plan& plan);

bool has_right_values(const Checkpoint& checkpoint, Format format);

}  // namespace baton::testing
