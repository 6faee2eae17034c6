#pragma once

#include <baton/metrics.hpp>
#include <baton/result.hpp>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "tensorboard/protobuf.hpp"

// TensorBoard's protocol buffers, as records of an event file.
namespace baton::detail::tensorboard {

/// Where an event lies on TensorBoard's two x axes.
struct Moment {
  std::int64_t step = 0;
  double time = 0;
};

/// Appends one record with any number of values to `out`. It is whole once `finish` has returned.
class SummaryRecord {
 public:
  SummaryRecord(std::string& out, Moment moment);

  void add_scalar(std::string_view tag, double number);
  /// It is shown as it is, and not as Markdown.
  void add_text(std::string_view tag, std::string_view text);
  void add_image(std::string_view tag, std::string_view png);
  /// For the HParams dashboard, whose data are all in `content`.
  void add_hparams(std::string_view tag, std::string_view content);
  void finish();

 private:
  std::string& out_;
  std::size_t start_;
  ProtoWriter summary_;
};

/// Nothing unless `payload` is that of a SummaryRecord.
[[nodiscard]] std::optional<Moment> summary_moment(std::string_view payload);

/// Nothing for a string.
[[nodiscard]] std::optional<double> number_in(const Metrics::Value& value);

/// How a file of reports begins. It makes a Python loader forget the steps from `first.step` on.
[[nodiscard]] std::string reports_head(Moment first);
/// The contents of whole files.
[[nodiscard]] std::string params_file(const Metrics& params, double started);
[[nodiscard]] std::string status_file(const Result& result, Moment end);

}  // namespace baton::detail::tensorboard
