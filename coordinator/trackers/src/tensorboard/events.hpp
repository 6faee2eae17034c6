#pragma once

#include <baton/metrics.hpp>
#include <baton/result.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// TensorBoard's protocol buffers, as records of an event file.
namespace baton::detail::tensorboard {

/// Where an event lies on TensorBoard's two x axes, and in the journal.
struct Moment {
  std::int64_t step = 0;
  double time = 0;
  std::int64_t iteration = step;
  std::string score_id{};  ///< Empty for a report.
};

/// Collects any number of values for one record.
class SummaryRecord {
 public:
  void add_scalar(std::string_view tag, double number);
  /// It is shown as it is, and not as Markdown.
  void add_text(std::string_view tag, std::string_view text);
  void add_image(std::string_view tag, std::string_view png);
  /// For the HParams dashboard, whose data are all in `content`.
  void add_hparams(std::string_view tag, std::string_view content);

  /// The record's bytes.
  [[nodiscard]] std::string at(const Moment& moment) const;

 private:
  std::string summary_;
};

/// Nothing unless `payload` is that of a SummaryRecord.
[[nodiscard]] std::optional<Moment> summary_moment(std::string_view payload);

/// Nothing for a string.
[[nodiscard]] std::optional<double> number_in(const Metrics::Value& value);

/// How a file of reports begins. It makes a Python loader forget the steps from `first.step` on.
[[nodiscard]] std::string reports_head(const Moment& first);
/// The contents of whole files.
[[nodiscard]] std::string params_file(const Metrics& params, double started);
[[nodiscard]] std::string status_file(const Result& result, const Moment& end);

// The framing of an event file: a length, its checksum, the payload and its checksum.

/// The record that holds `payload`.
[[nodiscard]] std::string framed(std::string_view payload);

/// Removes the first record from `bytes` and returns its payload, unless it is torn or damaged.
[[nodiscard]] std::optional<std::string_view> take_record(std::string_view& bytes);

}  // namespace baton::detail::tensorboard
