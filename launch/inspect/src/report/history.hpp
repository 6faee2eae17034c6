#pragma once

#include <baton/tracker.hpp>

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>

#include "reading/trial_summary.hpp"
#include "report/chart_selection.hpp"
#include "report/curve.hpp"

namespace baton::inspect {

struct LoggedImage {
  std::int64_t iteration = 0;
  TrackedImage image{};  ///< Without its rows.
};

/// What a page takes from a trial's whole journal.
struct History {
  static constexpr std::size_t kMostImages = 24;

  const TrialSummary* trial = nullptr;
  std::map<std::size_t, Curve> curves{};        ///< By their index in the ChartSelection.
  std::map<std::string, LoggedImage> images{};  ///< The latest of each key.
  bool has_more_images = false;
  std::int64_t bad_lines = 0;  ///< Unreadable, or out of order.
  std::string error{};         ///< Why the journal could not be read to its end.
};

/// One pass in bounded memory, up to the trial's `iteration`, so that the curves of a live trial
/// end where its summary does. `trial` must outlive the result.
History read_history(const TrialSummary& trial, ChartSelection& charts);

}  // namespace baton::inspect
