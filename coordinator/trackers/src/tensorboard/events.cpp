#include "tensorboard/events.hpp"

#include <algorithm>
#include <cmath>

#include "core/encoding.hpp"
#include "core/text.hpp"
#include "tensorboard/records.hpp"

namespace baton::detail::tensorboard {
namespace {

// Field numbers, each after the name of its message.
constexpr ProtoField kEventTime = 1;
constexpr ProtoField kEventStep = 2;
constexpr ProtoField kEventFileVersion = 3;
constexpr ProtoField kEventSummary = 5;
constexpr ProtoField kEventSessionLog = 7;
constexpr ProtoField kSessionLogStatus = 1;
constexpr ProtoField kSummaryValue = 1;
constexpr ProtoField kValueTag = 1;
constexpr ProtoField kValueScalar = 2;
constexpr ProtoField kValueImage = 4;
constexpr ProtoField kValueTensor = 8;
constexpr ProtoField kValueMetadata = 9;
constexpr ProtoField kImageHeight = 1;
constexpr ProtoField kImageWidth = 2;
constexpr ProtoField kImageChannels = 3;
constexpr ProtoField kImagePng = 4;
constexpr ProtoField kTensorType = 1;
constexpr ProtoField kTensorString = 8;
constexpr ProtoField kMetadataPlugin = 1;
constexpr ProtoField kPluginName = 1;
constexpr ProtoField kPluginContent = 2;
constexpr ProtoField kHparamsStart = 3;
constexpr ProtoField kHparamsEnd = 4;
constexpr ProtoField kStartParam = 1;
constexpr ProtoField kStartTime = 5;
constexpr ProtoField kEndStatus = 1;
constexpr ProtoField kEndTime = 2;
constexpr ProtoField kParamKey = 1;
constexpr ProtoField kParamValue = 2;
constexpr ProtoField kVariantNumber = 2;
constexpr ProtoField kVariantString = 3;
constexpr ProtoField kVariantBool = 4;

constexpr int kSessionStarts = 1;
constexpr int kStringTensor = 7;
constexpr int kSessionSucceeded = 1;
constexpr int kSessionFailed = 2;

/// TensorBoard fails a whole request over one string that is not UTF-8.
std::string decodable(std::string_view text) {
  return is_utf8(text) ? std::string{text} : to_utf8(std::string{text});
}

/// A Markdown code block. Its fence is longer than any that `text` could make, even once the
/// renderer has dropped control characters from it.
std::string code_block(std::string_view text) {
  std::size_t longest = 2;
  std::size_t run = 0;
  for (const char letter : text) {
    if (letter == '`') longest = std::max(longest, ++run);
    if (letter != '`' && (letter == '\n' || static_cast<std::uint8_t>(letter) >= ' ')) run = 0;
  }
  const std::string fence(longest + 1, '`');
  return fence + '\n' + std::string{text} + '\n' + fence;
}

void add_string_value(ProtoWriter& summary, std::string_view tag, std::string_view text,
                      std::string_view plugin_name, std::string_view content) {
  ProtoWriter value{summary, kSummaryValue};
  value.add_bytes(kValueTag, tag);
  {
    ProtoWriter tensor{value, kValueTensor};
    tensor.add_integer(kTensorType, kStringTensor);
    tensor.add_bytes(kTensorString, text);
  }
  ProtoWriter metadata{value, kValueMetadata};
  ProtoWriter plugin{metadata, kMetadataPlugin};
  plugin.add_bytes(kPluginName, plugin_name);
  plugin.add_bytes(kPluginContent, content);
}

std::uint32_t big_endian_at(std::string_view bytes, std::size_t offset) {
  std::uint32_t number = 0;
  for (const char byte : bytes.substr(offset, 4)) {
    number = (number << 8) | static_cast<std::uint8_t>(byte);
  }
  return number;
}

/// The dashboard has only finite doubles, so other numbers become strings.
void add_param_value(ProtoWriter& param, const Metrics::Value& value) {
  constexpr std::int64_t kLargestExact = std::int64_t{1} << 53;
  ProtoWriter variant{param, kParamValue};
  const auto* whole = std::get_if<std::int64_t>(&value);
  const std::optional<double> number = number_in(value);
  if (!number) {
    variant.add_bytes(kVariantString, decodable(std::get<std::string>(value)));
  } else if (std::holds_alternative<bool>(value)) {
    variant.add_integer(kVariantBool, std::get<bool>(value) ? 1 : 0);
  } else if (whole && (*whole > kLargestExact || *whole < -kLargestExact)) {
    variant.add_bytes(kVariantString, std::to_string(*whole));
  } else if (std::isnan(*number)) {
    variant.add_bytes(kVariantString, "NaN");
  } else if (std::isinf(*number)) {
    variant.add_bytes(kVariantString, *number > 0 ? "Infinity" : "-Infinity");
  } else {
    variant.add_double(kVariantNumber, *number);
  }
}

std::string session_start(const Metrics& params, double started) {
  std::string content;
  ProtoWriter hparams{content};
  ProtoWriter start{hparams, kHparamsStart};
  for (const auto& [key, value] : params) {
    ProtoWriter param{start, kStartParam};
    param.add_bytes(kParamKey, key);
    add_param_value(param, value);
  }
  start.add_double(kStartTime, started);
  start.close();
  return content;
}

std::string session_end(Status status, double time) {
  std::string content;
  ProtoWriter hparams{content};
  ProtoWriter end{hparams, kHparamsEnd};
  end.add_integer(kEndStatus, status == Status::finished ? kSessionSucceeded : kSessionFailed);
  end.add_double(kEndTime, time);
  end.close();
  return content;
}

std::string version_record(double time) {
  std::string out;
  const std::size_t start = begin_record(out);
  ProtoWriter event{out};
  event.add_double(kEventTime, time);
  event.add_bytes(kEventFileVersion, "brain.Event:2");
  end_record(out, start);
  return out;
}

ProtoWriter begin_summary(std::string& out, Moment moment) {
  ProtoWriter event{out};
  event.add_double(kEventTime, moment.time);
  event.add_integer(kEventStep, moment.step);
  return {event, kEventSummary};
}

}  // namespace

SummaryRecord::SummaryRecord(std::string& out, Moment moment)
    : out_{out}, start_{begin_record(out)}, summary_{begin_summary(out, moment)} {}

void SummaryRecord::add_scalar(std::string_view tag, double number) {
  ProtoWriter value{summary_, kSummaryValue};
  value.add_bytes(kValueTag, tag);
  value.add_float(kValueScalar, static_cast<float>(number));
}

void SummaryRecord::add_text(std::string_view tag, std::string_view text) {
  add_string_value(summary_, tag, code_block(decodable(text)), "text", "");
}

void SummaryRecord::add_image(std::string_view tag, std::string_view png) {
  const auto color_type = static_cast<std::uint8_t>(png.at(25));
  const bool has_color = (color_type & 2) != 0;
  const bool has_alpha = (color_type & 4) != 0;

  ProtoWriter value{summary_, kSummaryValue};
  value.add_bytes(kValueTag, tag);
  ProtoWriter image{value, kValueImage};
  image.add_integer(kImageHeight, big_endian_at(png, 20));
  image.add_integer(kImageWidth, big_endian_at(png, 16));
  image.add_integer(kImageChannels, (has_color ? 3 : 1) + (has_alpha ? 1 : 0));
  image.add_bytes(kImagePng, png);
}

void SummaryRecord::add_hparams(std::string_view tag, std::string_view content) {
  add_string_value(summary_, tag, "", "hparams", content);
}

void SummaryRecord::finish() {
  summary_.close();
  end_record(out_, start_);
}

std::optional<Moment> summary_moment(std::string_view payload) {
  ProtoReader event{payload};
  const double time = event.take_double(kEventTime).value_or(0);
  const std::int64_t step = event.take_integer(kEventStep).value_or(0);
  // A summary with no values is left out.
  if (!event.at_end() && !event.take_bytes(kEventSummary)) return std::nullopt;
  return Moment{.step = step, .time = time};
}

std::optional<double> number_in(const Metrics::Value& value) {
  if (const auto* real = std::get_if<double>(&value)) return *real;
  if (const auto* whole = std::get_if<std::int64_t>(&value)) return static_cast<double>(*whole);
  if (const auto* flag = std::get_if<bool>(&value)) return *flag ? 1 : 0;
  if (const auto* share = std::get_if<Reduced>(&value)) return share->value;
  return std::nullopt;
}

std::string reports_head(Moment first) {
  std::string out = version_record(first.time);
  const std::size_t start = begin_record(out);
  ProtoWriter event{out};
  event.add_double(kEventTime, first.time);
  event.add_integer(kEventStep, first.step);
  ProtoWriter{event, kEventSessionLog}.add_integer(kSessionLogStatus, kSessionStarts);
  end_record(out, start);
  return out;
}

std::string params_file(const Metrics& params, double started) {
  std::string out = version_record(started);
  SummaryRecord record{out, {.step = 0, .time = started}};
  record.add_hparams("_hparams_/session_start_info", session_start(params, started));
  record.finish();
  return out;
}

std::string status_file(const Result& result, Moment end) {
  std::string text{to_string(result.status)};
  if (!result.error.empty()) text += ": " + result.error;

  std::string out = version_record(end.time);
  SummaryRecord record{out, end};
  record.add_text("baton/status", text);
  // The dashboard has no word for preempted, and a running one keeps the first end that it reads.
  if (result.status != Status::preempted) {
    record.add_hparams("_hparams_/session_end_info", session_end(result.status, end.time));
  }
  record.finish();
  return out;
}

}  // namespace baton::detail::tensorboard
