#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "reading/ranked_trials.hpp"
#include "report/history.hpp"

namespace baton::inspect {

/// As many as style.css has kinds of line.
inline constexpr std::size_t kMostTrialsDrawn = 24;

/// A legend, and a figure for each chosen metric with the numbers from which script.js draws it.
/// The curves are coarsened as far as the page's size needs.
std::string charts_html(std::vector<History>& histories, const ChartSelection& charts,
                        const Ranking& ranking);

}  // namespace baton::inspect
