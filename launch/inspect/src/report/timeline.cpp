#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <limits>
#include <span>

#include "core/text.hpp"
#include "report/html.hpp"
#include "report/sections.hpp"

namespace baton::inspect {
namespace {

/// A way to spend time. Height and hatching tell them apart without colour.
struct Phase {
  std::string_view name;
  std::string_view style;
  int height;
};

constexpr Phase kKeptPhase{"kept training", "kept", 16};
constexpr Phase kLostPhase{"lost work", "lost", 16};
constexpr Phase kOverheadPhase{"starting and ending", "overhead", 8};
constexpr Phase kIdlePhase{"between attempts", "idle", 2};
constexpr std::array kPhases{&kKeptPhase, &kLostPhase, &kOverheadPhase, &kIdlePhase};

struct Interval {
  const Phase* phase = nullptr;
  double begin = 0;
  double end = 0;
};

struct Lane {
  std::string name{};
  std::string remark{};
  std::vector<Interval> intervals{};
};

std::vector<Interval> intervals_of(const TrialSummary& trial,
                                   const detail::AttemptRecord& attempt) {
  const double ended = end_time(attempt);
  const auto& spans = trial.training.spans;
  const auto kept = std::ranges::find(spans, attempt.number, &AttemptSpan::attempt);
  std::vector<Interval> intervals;
  if (kept == spans.end()) {
    const bool has_reported = attempt.end_iteration > attempt.start_iteration;
    intervals = {{has_reported ? &kLostPhase : &kOverheadPhase, attempt.started, ended}};
  } else {
    const bool has_lost = attempt.end_iteration > kept->last_iteration;
    intervals = {{&kOverheadPhase, attempt.started, kept->first_time},
                 {&kKeptPhase, kept->first_time, kept->last_time},
                 {has_lost ? &kLostPhase : &kOverheadPhase, kept->last_time, ended}};
  }
  std::erase_if(intervals, [](const Interval& each) { return each.end <= each.begin; });
  return intervals;
}

std::span<const detail::AttemptRecord> last_attempts(const TrialSummary& trial) {
  const std::span attempts{trial.view.record.attempts};
  return attempts.last(std::min(attempts.size(), html::kMostRows));
}

std::string bar_html(const Phase& phase, double from, double width, std::string_view title) {
  return fmt::format(
      R"(<rect class="{}" x="{:.2f}%" width="{:.2f}%" y="{}" height="{}"><title>{}</title></rect>)",
      phase.style, from, std::max(width, 0.1), (16 - phase.height) / 2, phase.height, title);
}

std::string lanes_html(const std::vector<Lane>& lanes) {
  double begin = std::numeric_limits<double>::max();
  double end = 0;
  for (const Lane& lane : lanes) {
    for (const Interval& interval : lane.intervals) {
      begin = std::min(begin, interval.begin);
      end = std::max(end, interval.end);
    }
  }
  if (end <= begin) return "";
  const double scale = 100 / (end - begin);
  std::string out;
  for (const Lane& lane : lanes) {
    out += fmt::format("<span>{}</span><svg>", html::isolate(lane.name));
    for (const auto& [phase, from, to] : lane.intervals) {
      out += bar_html(*phase, (from - begin) * scale, (to - from) * scale,
                      fmt::format("{}: {}", phase->name, duration_text(to - from)));
    }
    out += fmt::format("</svg><span class=\"note\">{}</span>\n", html::escape(lane.remark));
  }
  return fmt::format(
      R"(<div class="lanes">{}<p class="note"><span>{}</span><span>+{}</span></p></div>)", out,
      detail::utc_time(begin), duration_text(end - begin));
}

double seconds_in(const Phase* phase, const TrialSummary& trial) {
  if (phase == &kKeptPhase) return trial.training.seconds;
  double seconds = 0;
  for (const detail::AttemptRecord& attempt : trial.view.record.attempts) {
    for (const Interval& interval : intervals_of(trial, attempt)) {
      if (interval.phase == phase) seconds += interval.end - interval.begin;
    }
  }
  return seconds;
}

std::string timeline_html(const std::vector<Lane>& lanes,
                          const std::vector<const TrialSummary*>& trials) {
  double wall = 0;
  for (const TrialSummary* trial : trials) wall += trial->wall_seconds;
  if (wall <= 0) return "";
  std::string totals;
  double rest = wall;
  for (const Phase* phase : kPhases) {
    double seconds = 0;
    for (const TrialSummary* trial : trials) seconds += seconds_in(phase, *trial);
    // Where hosts' clocks differ, attempts seem to overlap.
    seconds = phase == &kIdlePhase ? rest : std::min(seconds, rest);
    rest -= seconds;
    totals += fmt::format("<li><svg>{}</svg>{} <b>{:.1f}%</b> <span class=\"note\">{}</span></li>",
                          bar_html(*phase, 0, 100, ""), phase->name, 100 * seconds / wall,
                          duration_text(seconds));
  }
  return fmt::format("<div class=\"card timeline\"><ul>{}</ul>\n{}</div>\n", totals,
                     lanes_html(lanes));
}

void append_intervals(Lane& lane, const std::vector<Interval>& intervals) {
  for (const Interval& interval : intervals) {
    if (!lane.intervals.empty() && lane.intervals.back().end < interval.begin) {
      lane.intervals.push_back({&kIdlePhase, lane.intervals.back().end, interval.begin});
    }
    lane.intervals.push_back(interval);
  }
}

}  // namespace

std::string attempts_timeline(const TrialSummary& trial) {
  std::vector<Lane> lanes;
  for (const detail::AttemptRecord& attempt : last_attempts(trial)) {
    Lane lane{fmt::format("attempt {}", attempt.number), std::string{status_of(attempt)}};
    if (!lanes.empty() && !lanes.back().intervals.empty()) {
      const double before = lanes.back().intervals.back().end;
      if (before < attempt.started) lane.intervals = {{&kIdlePhase, before, attempt.started}};
    }
    append_intervals(lane, intervals_of(trial, attempt));
    lanes.push_back(std::move(lane));
  }
  return timeline_html(lanes, {&trial});
}

std::string trials_timeline(const std::vector<const TrialSummary*>& trials) {
  std::vector<Lane> lanes;
  for (const TrialSummary* trial : trials) {
    Lane lane{trial->view.folder.filename().string(),
              count_text(std::ssize(trial->view.record.attempts), "attempt")};
    if (trial->view.record.attempts.size() > html::kMostRows) {
      lane.remark = fmt::format("the last {} of {}", html::kMostRows, lane.remark);
    }
    for (const detail::AttemptRecord& attempt : last_attempts(*trial)) {
      append_intervals(lane, intervals_of(*trial, attempt));
    }
    lanes.push_back(std::move(lane));
  }
  return timeline_html(lanes, trials);
}

}  // namespace baton::inspect
