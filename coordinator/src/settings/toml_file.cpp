#include <fmt/core.h>
#include <toml++/toml.h>

#include <algorithm>
#include <cmath>

#include "coordinator/settings/keys.hpp"
#include "core/encoding.hpp"
#include "core/files.hpp"
#include "core/text.hpp"

namespace baton::detail {
namespace {

constexpr std::int64_t kLargestSettingsFile = 65536;
/// The parser recurses once for each part of a dotted key, with no limit of its own.
constexpr std::int64_t kMostDots = 2000;

std::string read_contents(const Path& path) {
  const auto refusal = [&](std::string_view problem) {
    return Refusal(fmt::format("the settings file {} {}", path.string(), problem));
  };
  std::string text;
  try {
    const FileStatus status = file_system().status(path);
    if (status.type == FileType::missing) throw refusal("does not exist");
    if (status.type != FileType::regular) throw refusal("is not a regular file");
    if (status.size > kLargestSettingsFile) throw refusal("is larger than 64 KiB");
    const std::string bytes = read_file(path, kLargestSettingsFile);
    text = to_utf8(bytes.substr(bytes.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0));
    const auto is_undefined = [](char32_t c) { return c == 0xFFFD || (c > '~' && is_control(c)); };
    if (!is_utf8(bytes) && std::ranges::any_of(code_points(text), is_undefined)) {
      throw refusal("is not UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.");
    }
  } catch (const IoError& error) {
    throw Refusal(error.what());
  }
  if (text.find('\r') != std::string::npos && text.find('\n') == std::string::npos) {
    throw refusal(
        "ends its lines with CR alone, which TOML does not allow. Save it with LF or CRLF.");
  }
  if (std::ranges::count(text, '.') > kMostDots)
    throw refusal(fmt::format("has more than {} dots", kMostDots));
  return text;
}

std::string origin_of(const Path& path, const toml::source_region& region) {
  return fmt::format("{}, line {}", path.string(), region.begin.line);
}

std::string spell(const Path& path, const std::string& key, const toml::node& node,
                  bool is_item = false) {
  if (const auto* text = node.as_string()) return text->get();
  if (const auto* whole = node.as_integer()) return std::to_string(whole->get());
  if (const auto* real = node.as_floating_point()) {
    const double value = real->get();
    return value == std::trunc(value) ? fmt::format("{:.0f}", value) : fmt::format("{:.9f}", value);
  }
  if (const auto* flag = node.as_boolean()) return flag->get() ? "true" : "false";
  if (const auto* clock = node.as_time()) {  // 01:30:00, without quotes.
    return fmt::format("{}:{:02}:{:02}", clock->get().hour, clock->get().minute,
                       clock->get().second);
  }
  const auto* items = node.as_array();
  if (items == nullptr || is_item || (key != "may_change" && key != "trackers")) {
    throw Refusal(fmt::format("{}: {} must be one text or number", origin_of(path, node.source()),
                              quote(key)));
  }
  std::string joined;
  for (const toml::node& item : *items) joined += spell(path, key, item, true) + ",";
  return joined.empty() ? "," : joined;  // An empty text would count as unset.
}

void flatten(const Path& path, const std::string& prefix, const toml::table& table,
             std::vector<FileSetting>& settings) {
  for (const auto& [name, node] : table) {
    const std::string key = prefix + std::string{name.str()};
    if (const auto* inner = node.as_table()) {
      flatten(path, key + ".", *inner, settings);
    } else {
      settings.push_back({key, spell(path, key, node), origin_of(path, node.source())});
    }
  }
}

}  // namespace

std::vector<FileSetting> read_toml_file(const Path& path) {
  std::vector<FileSetting> settings;
  try {
    flatten(path, "", toml::parse(read_contents(path)), settings);
  } catch (const toml::parse_error& error) {
    throw Refusal(fmt::format(
        R"({}: {}. In TOML, text and durations need plain quotes: time_limit = "1h30m")",
        origin_of(path, error.source()), error.description()));
  }
  return settings;
}

}  // namespace baton::detail
