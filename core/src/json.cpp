#include "core/json.hpp"

#include <baton/error.hpp>

#include <fmt/core.h>

#include <array>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/text.hpp"

namespace baton::detail {
namespace {

void append_real(std::string& out, double value) {
  if (std::isnan(value)) {
    out += "\"NaN\"";
  } else if (std::isinf(value)) {
    out += value > 0 ? "\"Infinity\"" : "\"-Infinity\"";
  } else {
    std::array<char, 32> buffer{};
    auto* const end = std::to_chars(buffer.data(), buffer.data() + buffer.size(), value).ptr;
    const std::string_view digits{buffer.data(), end};
    out += digits;
    if (digits.find_first_of(".e") == std::string_view::npos) out += ".0";
  }
}

Metrics::Value value_of_text(const std::string& text) {
  using Limits = std::numeric_limits<double>;
  if (text == "NaN") return Limits::quiet_NaN();
  if (text == "Infinity") return Limits::infinity();
  if (text == "-Infinity") return -Limits::infinity();
  return text;
}

/// nlohmann parses any depth, but recurses to copy or print. Its callback could refuse earlier, but
/// takes quadratic time on a list of objects.
void check_depth(const Json& json, int depth) {
  constexpr int kDeepest = 32;
  if (!json.is_structured()) return;
  if (depth >= kDeepest) throw Error(fmt::format("JSON nests deeper than {}", kDeepest));
  for (const Json& member : json) check_depth(member, depth + 1);
}

Json parse_filtered(std::string_view text, const Json::parser_callback_t& keeps) {
  // The parser would take a NUL for the end of its input, and pass over what follows.
  if (text.find('\0') != std::string_view::npos) throw Error("JSON holds a NUL byte");
  try {
    Json json = Json::parse(text, keeps);
    check_depth(json, 0);
    return json;
  } catch (const Json::exception& error) {
    throw Error(error.what());
  }
}

}  // namespace

void append_json(std::string& out, const Metrics::Value& value) {
  if (const auto* real = std::get_if<double>(&value)) {
    append_real(out, *real);
  } else if (const auto* whole = std::get_if<std::int64_t>(&value)) {
    out += std::to_string(*whole);
  } else if (const auto* flag = std::get_if<bool>(&value)) {
    out += *flag ? "true" : "false";
  } else if (const auto* text = std::get_if<std::string>(&value)) {
    append_quoted(out, *text);
  } else {
    append_real(out, std::get<Reduced>(value).value);
  }
}

// Not through a tree: nlohmann cannot write the journal's spacing, and takes 2.6 times as long,
// which would add an eighth to the cost of a report.
void append_json(std::string& out, const Metrics& metrics) {
  out += '{';
  std::string_view separator;
  for (const auto& [key, value] : metrics) {
    out += std::exchange(separator, ", ");
    append_quoted(out, key);
    out += ": ";
    append_json(out, value);
  }
  out += '}';
}

Json metrics_to_json(const Metrics& metrics) { return parse_json(to_json_text(metrics)); }

Metrics metrics_from_json(const Json& object) {
  if (!object.is_object()) throw Error("metrics must be a JSON object");
  Metrics metrics;
  for (const auto& [key, value] : object.items()) {
    if (value.is_boolean()) {
      metrics.set(key, value.get<bool>());
    } else if (value.is_number_unsigned()) {
      metrics.set(key, value.get<std::uint64_t>());
    } else if (value.is_number_integer()) {
      metrics.set(key, value.get<std::int64_t>());
    } else if (value.is_number()) {
      metrics.set(key, value.get<double>());
    } else if (value.is_string()) {
      metrics.set(key, value_of_text(value.get<std::string>()));
    } else {
      throw Error(fmt::format("the metric {} is no number, boolean or string", quote(key)));
    }
  }
  return metrics;
}

Metrics stored_metrics(const Metrics& metrics) {
  return metrics_from_json(metrics_to_json(metrics));
}

std::int64_t whole_number(const Json& value, std::string_view name, std::int64_t most) {
  // A table library that has rewritten the file may spell 12 as 12.0.
  const double real = value.is_number() ? value.get<double>() : -1;
  if (real < 0 || real != std::floor(real) || real >= 0x1p63 || value.get<std::int64_t>() > most) {
    throw Error(fmt::format("{} is not a whole number from 0 to {}", quote(name), most));
  }
  return value.get<std::int64_t>();
}

std::int64_t whole_number_at(const Json& object, const char* key, std::int64_t most) {
  const auto member = object.find(key);
  return whole_number(member != object.end() ? *member : Json{}, key, most);
}

Json parse_json(std::string_view text) { return parse_filtered(text, nullptr); }

Json parse_json(std::string_view text, std::string_view table,
                const std::function<void(const Json&)>& take_row) {
  using Event = Json::parse_event_t;
  bool is_inside = false;
  return parse_filtered(text, [&](int depth, Event event, const Json& json) {
    if (depth == 1 && event == Event::key) is_inside = json.get_ref<const std::string&>() == table;
    const bool is_row = is_inside && depth == 2 && event == Event::array_end;
    if (!is_row) return true;
    check_depth(json, depth);
    take_row(json);
    return false;
  });
}

std::string dump_json(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace baton::detail
