#include "tensorboard/events.hpp"

#include <events.pb-c.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <vector>

#include "core/encoding.hpp"
#include "core/text.hpp"

namespace baton::detail::tensorboard {
namespace {

/// A view of `text`, which protobuf-c only reads.
ProtobufCBinaryData binary_field(std::string_view text) {
  return {text.size(), reinterpret_cast<std::uint8_t*>(const_cast<char*>(text.data()))};
}

std::string packed(const ProtobufCMessage& message) {
  std::string out(protobuf_c_message_get_packed_size(&message), '\0');
  protobuf_c_message_pack(&message, binary_field(out).data);
  return out;
}

/// Sets an optional field.
template <typename Field, typename Value>
void set_field(protobuf_c_boolean& has_field, Field& field, Value value) {
  has_field = 1;
  field = value;
}

/// TensorBoard fails a whole request over one string that is not UTF-8.
std::string decodable(std::string_view text) {
  return is_utf8(text) ? std::string{text} : to_utf8(text, "windows-1252");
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

std::string packed_summary(std::string_view tag, Tb__Value value) {
  value.tag = binary_field(tag);
  Tb__Summary summary = TB__SUMMARY__INIT;
  summary.value = &value;
  return packed(summary.base);
}

std::string plugin_summary(std::string_view tag, std::string_view text, std::string_view name,
                           std::string_view content) {
  Tb__Tensor tensor = TB__TENSOR__INIT;
  tensor.string_val = binary_field(text);
  Tb__Plugin plugin = TB__PLUGIN__INIT;
  plugin.name = binary_field(name);
  plugin.content = binary_field(content);
  Tb__Metadata metadata = TB__METADATA__INIT;
  metadata.plugin_data = &plugin;
  Tb__Value value = TB__VALUE__INIT;
  value.tensor = &tensor;
  value.metadata = &metadata;
  return packed_summary(tag, value);
}

std::int32_t big_endian_at(std::string_view bytes, std::size_t offset) {
  std::uint32_t number = 0;
  for (const char byte : bytes.substr(offset, 4)) {
    number = (number << 8) | static_cast<std::uint8_t>(byte);
  }
  return static_cast<std::int32_t>(number);
}

/// The dashboard has only finite doubles, so other numbers become strings.
std::optional<std::string> param_text(const Metrics::Value& value) {
  constexpr std::int64_t kLargestExact = std::int64_t{1} << 53;
  const auto* whole = std::get_if<std::int64_t>(&value);
  const std::optional<double> number = number_in(value);
  if (!number) return decodable(std::get<std::string>(value));
  if (whole && (*whole > kLargestExact || *whole < -kLargestExact)) return std::to_string(*whole);
  if (std::isnan(*number)) return "NaN";
  if (std::isinf(*number)) return *number > 0 ? "Infinity" : "-Infinity";
  return std::nullopt;
}

std::string session_start(const Metrics& params, double started) {
  struct Param {
    Tb__Param message = TB__PARAM__INIT;
    Tb__Variant value = TB__VARIANT__INIT;
    std::optional<std::string> text{};
  };
  std::deque<Param> all;  // Its items never move, and the messages point at each other.
  std::vector<Tb__Param*> messages;
  for (const auto& [key, value] : params) {
    auto& [message, variant, text] = all.emplace_back(Param{.text = param_text(value)});
    if (text) {
      set_field(variant.has_string_value, variant.string_value, binary_field(*text));
    } else if (const auto* flag = std::get_if<bool>(&value)) {
      set_field(variant.has_bool_value, variant.bool_value, *flag ? 1 : 0);
    } else {
      set_field(variant.has_number_value, variant.number_value, number_in(value).value_or(0));
    }
    message.key = binary_field(key);
    message.value = &variant;
    messages.push_back(&message);
  }
  Tb__SessionStart start = TB__SESSION_START__INIT;
  start.n_hparams = messages.size();
  start.hparams = messages.data();
  start.start_time_secs = started;
  Tb__Hparams hparams = TB__HPARAMS__INIT;
  hparams.session_start_info = &start;
  return packed(hparams.base);
}

std::string session_end(Status status, double time) {
  Tb__SessionEnd end = TB__SESSION_END__INIT;
  end.status = status == Status::finished ? 1 : 2;
  end.end_time_secs = time;
  Tb__Hparams hparams = TB__HPARAMS__INIT;
  hparams.session_end_info = &end;
  return packed(hparams.base);
}

Tb__Event event_at(const Moment& moment) {
  Tb__Event event = TB__EVENT__INIT;
  set_field(event.has_wall_time, event.wall_time, moment.time);
  set_field(event.has_step, event.step, moment.step);
  return event;
}

std::string version_record(double time) {
  Tb__Event event = event_at({.time = time});
  set_field(event.has_file_version, event.file_version, binary_field("brain.Event:2"));
  return framed(packed(event.base));
}

}  // namespace

void SummaryRecord::add_scalar(std::string_view tag, double number) {
  Tb__Value value = TB__VALUE__INIT;
  set_field(value.has_simple_value, value.simple_value, static_cast<float>(number));
  summary_ += packed_summary(tag, value);
}

void SummaryRecord::add_text(std::string_view tag, std::string_view text) {
  summary_ += plugin_summary(tag, code_block(decodable(text)), "text", "");
}

void SummaryRecord::add_image(std::string_view tag, std::string_view png) {
  const auto color_type = static_cast<std::uint8_t>(png.at(25));
  const bool has_color = (color_type & 2) != 0;
  const bool has_alpha = (color_type & 4) != 0;

  Tb__Image image = TB__IMAGE__INIT;
  image.height = big_endian_at(png, 20);
  image.width = big_endian_at(png, 16);
  image.channels = (has_color ? 3 : 1) + (has_alpha ? 1 : 0);
  image.png = binary_field(png);
  Tb__Value value = TB__VALUE__INIT;
  value.image = &image;
  summary_ += packed_summary(tag, value);
}

void SummaryRecord::add_hparams(std::string_view tag, std::string_view content) {
  summary_ += plugin_summary(tag, "", "hparams", content);
}

std::string SummaryRecord::at(const Moment& moment) const {
  Tb__Event event = event_at(moment);
  if (moment.iteration != moment.step)
    set_field(event.has_iteration, event.iteration, moment.iteration);
  if (!moment.score_id.empty())
    set_field(event.has_score_id, event.score_id, binary_field(moment.score_id));
  if (!summary_.empty()) set_field(event.has_summary, event.summary, binary_field(summary_));
  return framed(packed(event.base));
}

std::optional<Moment> summary_moment(std::string_view payload) {
  Tb__Event* event = tb__event__unpack(nullptr, payload.size(), binary_field(payload).data);
  if (event == nullptr) return std::nullopt;
  const bool is_summary = event->has_file_version == 0 && event->session_log == nullptr;
  Moment moment{.step = event->step, .time = event->wall_time};
  if (event->has_iteration != 0) moment.iteration = event->iteration;
  moment.score_id.assign(event->score_id.data, event->score_id.data + event->score_id.len);
  tb__event__free_unpacked(event, nullptr);
  return is_summary ? std::optional{moment} : std::nullopt;
}

std::optional<double> number_in(const Metrics::Value& value) {
  if (const auto* real = std::get_if<double>(&value)) return *real;
  if (const auto* whole = std::get_if<std::int64_t>(&value)) return static_cast<double>(*whole);
  if (const auto* flag = std::get_if<bool>(&value)) return *flag ? 1 : 0;
  if (const auto* share = std::get_if<Reduced>(&value)) return share->value;
  return std::nullopt;
}

std::string reports_head(const Moment& first) {
  Tb__Event__SessionLog start = TB__EVENT__SESSION_LOG__INIT;
  Tb__Event event = event_at(first);
  event.session_log = &start;
  return version_record(first.time) + framed(packed(event.base));
}

std::string params_file(const Metrics& params, double started) {
  SummaryRecord record;
  record.add_hparams("_hparams_/session_start_info", session_start(params, started));
  return version_record(started) + record.at({.step = 0, .time = started});
}

std::string status_file(const Result& result, const Moment& end) {
  std::string text{to_string(result.status)};
  if (!result.error.empty()) text += ": " + result.error;

  SummaryRecord record;
  record.add_text("baton/status", text);
  // The dashboard has no word for preempted, and a running one keeps the first end that it reads.
  if (result.status != Status::preempted) {
    record.add_hparams("_hparams_/session_end_info", session_end(result.status, end.time));
  }
  return version_record(end.time) + record.at(end);
}

}  // namespace baton::detail::tensorboard
