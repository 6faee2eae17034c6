#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <span>

#include "core/text.hpp"
#include "report/html.hpp"
#include "report/sections.hpp"
#include "trial/trial_view.hpp"

namespace baton::inspect {
namespace {

constexpr std::size_t kMostBucketsInPage = 100'000;

/// [place, value] for one finite value. Otherwise [first, last, how many are not finite], and
/// then the mean, least and greatest of the others, if there are any.
std::string bucket_json(const Curve::Bucket& bucket) {
  if (bucket.count == 0) {
    return fmt::format("[{},{},{}]", bucket.first, bucket.last, bucket.not_finite);
  }
  if (bucket.first == bucket.last) return fmt::format("[{},{:.9g}]", bucket.first, bucket.mean);
  return fmt::format("[{},{},{},{:.9g},{:.9g},{:.9g}]", bucket.first, bucket.last,
                     bucket.not_finite, bucket.mean, bucket.least, bucket.greatest);
}

/// [place, score], or null.
std::string best_json(const History& history, const std::string& key, const Ranking& ranking) {
  if (key != ranking.metric || history.ancestor) return "null";
  const TrialSummary& trial = *history.trial;
  const ListedCheckpoint* best = trial.checkpoints.best(key, ranking.order);
  if (best == nullptr) return "null";
  const double score = detail::score_in(best->metrics, key);
  const auto place =
      history.is_by_step ? StepFinder{trial.view.folder}.step(best->iteration) : best->iteration;
  return place && std::isfinite(score) ? fmt::format("[{},{}]", *place, score) : "null";
}

/// Its data is a list of [the trial's place in the legend, its best checkpoint, its buckets].
std::string figure_html(const std::vector<History>& histories, const std::string& key,
                        std::size_t place, const Ranking& ranking) {
  std::vector<std::string> curves;
  for (std::size_t i = 0; i < histories.size(); ++i) {
    const auto curve = histories[i].curves.find(place);
    if (curve == histories[i].curves.end()) continue;
    std::vector<std::string> buckets;
    for (const auto& bucket : curve->second.buckets()) buckets.push_back(bucket_json(bucket));
    curves.push_back(fmt::format("[{},{},[{}]]", i, best_json(histories[i], key, ranking),
                                 fmt::join(buckets, ",")));
  }
  if (curves.empty()) return "";
  return fmt::format(
      "<figure class=\"card chart\" data-curves=\"[{}]\"><figcaption>{}</figcaption></figure>\n",
      fmt::join(curves, ","), html::isolate(key));
}

/// The places after which another attempt took over.
std::vector<std::int64_t> resumes_of(const History& history) {
  std::span spans{history.trial->training.spans};
  spans = spans.last(std::min(spans.size(), html::kMostRows));
  std::vector<std::int64_t> places;
  for (std::size_t i = 0;
       i + 1 < spans.size() && spans[i].last_iteration <= history.trial->iteration; ++i)
    places.push_back(history.place_of(spans[i].last_iteration, spans[i].last_step));
  return places;
}

/// [the parent's index in the legend, the place at which the branch leaves it], or null.
std::string fork_json(const History& history) {
  if (!history.fork) return "null";
  const auto& [parent, iteration, step] = *history.fork;
  return fmt::format("[{},{}]", parent, history.place_of(iteration, step));
}

std::string legend_name(const History& history) {
  const Path& folder = history.trial->view.folder;
  return (history.ancestor ? folder.parent_path().filename() / folder.filename()
                           : folder.filename())
      .string();
}

std::string legend_html(const std::vector<History>& histories) {
  std::string out;
  for (const History& history : histories) {
    out += fmt::format(R"(<button type="button" data-resumes="[{}]" data-fork="{}"{}>{}</button>)",
                       fmt::join(resumes_of(history), ","), fork_json(history),
                       histories.size() == 1 ? " hidden" : "", html::isolate(legend_name(history)));
  }
  return fmt::format(
      R"(<div id="legend" data-axis="{1}">{0}<span class="note">By {1} &emsp; ┆ resumed &emsp; ★ best checkpoint &emsp; )"
      R"(× NaN or infinite &emsp; A band spans the least and greatest values.</span></div>)"
      "\n<noscript><p class=\"alert\">The curves need JavaScript.</p></noscript>\n",
      out, histories.front().axis());
}

std::string chart_remarks(const std::vector<History>& histories, const ChartSelection& charts) {
  std::string out;
  for (const History& history : histories) {
    if (!history.error.empty()) out += html::warning(history.error);
    if (history.bad_lines == 0) continue;
    out += html::warning(fmt::format(
        "Passed over {} in the journal of {}.", count_text(history.bad_lines, "damaged line"),
        detail::quote(history.trial->view.folder.filename().string())));
  }
  if (!charts.patterns().empty()) {
    out += html::note(
        fmt::format("Only metrics that match {}.", detail::quote_list(charts.patterns())));
  }
  if (charts.left_out() > 0) {
    out += html::note(fmt::format("Showing {} of {}{} metrics. Choose others with --metric GLOB.",
                                  charts.keys().size(), charts.has_counted_all() ? "" : "at least ",
                                  charts.keys().size() + charts.left_out()));
  }
  return out;
}

void fit_curves_to_page(std::vector<History>& histories) {
  std::size_t curves = 0;
  for (const History& history : histories) curves += history.curves.size();
  for (History& history : histories) {
    for (auto& [place, curve] : history.curves) curve.coarsen(kMostBucketsInPage / curves);
  }
}

}  // namespace

std::string charts_html(std::vector<History>& histories, const ChartSelection& charts,
                        const Ranking& ranking) {
  fit_curves_to_page(histories);
  // The ranking metric's group is first, and the keys of no group are last.
  std::map<std::pair<int, std::string_view>, std::map<std::string, std::size_t>> groups;
  for (std::size_t place = 0; place < charts.keys().size(); ++place) {
    const std::string_view group = group_of(charts.keys()[place]);
    const bool leads = !ranking.metric.empty() && group == group_of(ranking.metric);
    groups[{leads ? 0 : (group.empty() ? 2 : 1), group}][charts.keys()[place]] = place;
  }
  std::string out;
  for (const auto& [group, places] : groups) {
    std::string figures;
    for (const auto& [key, place] : places) figures += figure_html(histories, key, place, ranking);
    if (figures.empty()) continue;
    out += fmt::format("<div class=\"group\"><h3>{}</h3><div class=\"flow\">\n{}</div></div>\n",
                       html::isolate(group.second.empty() ? "no prefix" : group.second), figures);
  }
  const std::string remarks = chart_remarks(histories, charts);
  if (out.empty()) return remarks + html::note("There is no number to draw.");
  return fmt::format("{}{}<div class=\"flow\">{}</div>\n", remarks, legend_html(histories), out);
}

}  // namespace baton::inspect
