#include "report/history.hpp"

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

#include "core/files.hpp"
#include "report/branches.hpp"
#include "report/fast_line.hpp"
#include "trial/journal_bisect.hpp"

namespace baton::inspect {
namespace {

class HistoryReader {
 public:
  HistoryReader(History& history, ChartSelection& charts)
      : history_(history), charts_(charts), scores_(history.trial->checkpoints.scores) {}

  /// A last line with no newline is never read: it is torn, or still being written.
  void take(std::string_view piece) {
    constexpr std::size_t kLongestLine = std::size_t{64} << 20;
    for (std::size_t end = piece.find('\n'); end != std::string_view::npos;
         end = piece.find('\n')) {
      read_line(partial_line_.empty() ? piece.substr(0, end)
                                      : partial_line_.append(piece.substr(0, end)));
      partial_line_.clear();
      piece.remove_prefix(end + 1);
    }
    if (partial_line_.size() < kLongestLine) partial_line_ += piece;
  }

 private:
  void read_line(std::string_view text) {
    if (last_ >= history_.trial->iteration) return;
    if (read_line_fast(text, numbers_)) {
      if (!advance_to(numbers_.iteration, numbers_.step)) return;
      for (const auto& [key, value] : numbers_.numbers) add_number(key, value);
    } else if (auto line = detail::parse_journal_line(text)) {
      if (!advance_to(line->iteration, line->step)) return;
      add_numbers(line->metrics);
      for (TrackedImage& image : line->images) add_image(std::move(image));
    } else {
      ++history_.bad_lines;
    }
    for (; !scores_.empty() && scores_.front().iteration <= last_; scores_ = scores_.subspan(1)) {
      if (scores_.front().iteration == last_) add_numbers(scores_.front().metrics);
    }
  }

  bool advance_to(std::int64_t iteration, std::optional<std::int64_t> step) {
    const TrialSummary& trial = *history_.trial;
    const std::int64_t place = history_.place_of(iteration, step);
    if (iteration <= last_ || iteration > trial.iteration || place < place_ ||
        place > history_.place_of(trial.iteration, trial.step)) {
      ++history_.bad_lines;
      return false;
    }
    last_ = iteration;
    place_ = place;
    return true;
  }

  void add_numbers(const Metrics& metrics) {
    for (const auto& [key, value] : metrics) {
      if (!std::holds_alternative<std::string>(value)) add_number(key, metrics.number(key));
    }
  }

  void add_number(std::string_view key, double value) {
    if (const auto chart = charts_.index_of(key)) history_.curves[*chart].add(place_, value);
  }

  void add_image(TrackedImage image) {
    if (!charts_.matches(image.key)) return;
    if (history_.images.size() == History::kMostImages && !history_.images.contains(image.key)) {
      history_.has_more_images = true;
      return;
    }
    image.rows.clear();
    LoggedImage& latest = history_.images[image.key];
    latest = {place_, std::move(image)};
  }

  History& history_;
  ChartSelection& charts_;
  std::span<const detail::JournalLine> scores_;  ///< Those that are yet to come.
  std::string partial_line_;  ///< The start of a line whose end is in a later piece.
  LineNumbers numbers_;
  std::int64_t last_ = 0;
  std::int64_t place_ = 0;  ///< That iteration's, on the axis.
};

void read_history(History& history, ChartSelection& charts) {
  HistoryReader reader{history, charts};
  try {
    constexpr std::int64_t kPiece = std::int64_t{1} << 20;
    const auto journal = detail::open_journal(history.trial->view.folder);
    for (std::int64_t at = 0, size = journal ? journal->size() : 0; at < size; at += kPiece)
      reader.take(detail::read_text(*journal, at, std::min(kPiece, size - at)));
  } catch (const detail::IoError& error) {
    history.error = error.what();
  }
  for (auto& [chart, curve] : history.curves) curve.flush();
}

}  // namespace

void Curve::Bucket::absorb(const Bucket& later) {
  last = later.last;
  not_finite += later.not_finite;
  if (later.count == 0) return;
  count += later.count;
  // A sum could overflow.
  mean = std::lerp(mean, later.mean, static_cast<double>(later.count) / static_cast<double>(count));
  least = std::min(least, later.least);
  greatest = std::max(greatest, later.greatest);
}

void Curve::add(std::int64_t place, double value) {
  if (latest_ && latest_->first != place) flush();
  latest_ = {place, value};
}

void Curve::flush() {
  if (!latest_) return;
  const auto [place, value] = *latest_;
  latest_.reset();
  append(std::isfinite(value) ? Bucket{place, place, 1, value, value, value}
                              : Bucket{.first = place, .last = place, .not_finite = 1});
  coarsen(kMostBuckets);
}

void Curve::coarsen(std::size_t most) {
  while (buckets_.size() > most) {
    ++width_bits_;
    for (const Bucket& bucket : std::exchange(buckets_, {})) append(bucket);
  }
}

void Curve::append(const Bucket& bucket) {
  if (!buckets_.empty() &&
      (buckets_.back().first >> width_bits_) == (bucket.first >> width_bits_)) {
    buckets_.back().absorb(bucket);
  } else {
    buckets_.push_back(bucket);
  }
}

std::vector<History> read_histories(const std::vector<const TrialSummary*>& trials,
                                    ChartSelection& charts) {
  std::vector<History> histories;
  histories.reserve(trials.size());
  for (const TrialSummary* trial : trials) histories.push_back({.trial = trial});
  link_branches(histories);
  const auto has_steps = [](const History& one) { return one.trial->has_steps(); };
  const auto lacks_steps = [](const History& one) {
    return one.trial->last_report_time && !one.trial->step;
  };
  const bool is_by_step =
      std::ranges::any_of(histories, has_steps) && std::ranges::none_of(histories, lacks_steps);
  for (History& history : histories) {
    history.is_by_step = is_by_step;
    if (history.ancestor) {
      ChartSelection unused = charts;  // What only an ancestor has gets no chart.
      read_history(history, unused);
      history.images.clear();
      history.has_more_images = false;
    } else {
      read_history(history, charts);
    }
  }
  return histories;
}

}  // namespace baton::inspect
