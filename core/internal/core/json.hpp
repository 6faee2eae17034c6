#pragma once

#include <baton/metrics.hpp>

#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

// JSON as Baton stores it. Nothing here keeps state, so any thread may call it, and a failure
// changes nothing.
namespace baton::detail {

using Json = nlohmann::json;

/// Appends strict JSON, in which NaN and the infinities are the strings "NaN", "Infinity" and
/// "-Infinity". Numbers read back with the same bits and the same type.
void append_json(std::string& out, const Metrics::Value& value);
void append_json(std::string& out, const Metrics& metrics);

template <typename T>
std::string to_json_text(const T& value) {
  std::string out;
  append_json(out, value);
  return out;
}

Json metrics_to_json(const Metrics& metrics);
/// Throws Error unless `object` is flat and holds only numbers, booleans and strings.
Metrics metrics_from_json(const Json& object);

/// What `metrics` read back as, once they are stored.
Metrics stored_metrics(const Metrics& metrics);

/// These throw Error unless it is a whole number from 0 to `most`. Json's own conversions check no
/// range, and are undefined for a real number that does not fit.
std::int64_t whole_number(const Json& value, std::string_view name,
                          std::int64_t most = std::int64_t{1} << 62);
std::int64_t whole_number_at(const Json& object, const char* key,
                             std::int64_t most = std::int64_t{1} << 62);

/// Throws Error if `text` is not JSON or nests more than 32 deep.
Json parse_json(std::string_view text);
/// The same, but each list in the outermost object's member `table` goes to `take_row` as soon as
/// it is whole, and is left out. A checkpoint's index can have a million such rows, and each would
/// take about 600 bytes in the tree. Rows handed over before a failure stay handed over.
Json parse_json(std::string_view text, std::string_view table,
                const std::function<void(const Json&)>& take_row);
/// Bytes that are not UTF-8, as a path may hold, become U+FFFD.
std::string dump_json(const Json& json, int indent = -1);

}  // namespace baton::detail
