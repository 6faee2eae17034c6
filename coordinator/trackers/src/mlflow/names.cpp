#include "mlflow/names.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <utility>

#include "core/checksum.hpp"
#include "core/files.hpp"
#include "core/text.hpp"

namespace baton::detail::mlflow {
namespace {

constexpr std::size_t kLongestName = 240;  // MLflow's 250, less room for a version.
constexpr std::size_t kHashDigits = 10;

/// MLflow takes whatever its Python calls a word character. These are so in every version.
constexpr std::array<std::pair<char32_t, char32_t>, 16> kAllowedCharacters{{
    {' ', ' '},
    {'-', ':'},  // With . / and the digits.
    {'A', 'Z'},
    {'_', '_'},
    {'a', 'z'},
    {0xB5, 0xB5},  // Micro
    {0xC0, 0xD6},  // Latin
    {0xD8, 0xF6},
    {0xF8, 0x24F},
    {0x391, 0x3A1},  // Greek
    {0x3A3, 0x3CE},
    {0x400, 0x481},    // Cyrillic
    {0x3041, 0x3096},  // Kana
    {0x30A1, 0x30FA},
    {0x4E00, 0x9FA5},  // Han
    {0xAC00, 0xD7A3},  // Hangul
}};

bool is_disallowed(char32_t code) {
  return std::ranges::none_of(kAllowedCharacters, [code](const auto& range) {
    return code >= range.first && code <= range.second;
  });
}

std::string with_allowed_characters(std::string_view key) {
  std::u32string codes = code_points(key);
  std::ranges::replace_if(codes, is_disallowed, U'_');
  return from_code_points(codes);
}

bool is_normal_path(std::string_view name) {
  const std::string wrapped = fmt::format("/{}/", name);
  return !name.starts_with("..") &&
         std::ranges::none_of(std::array{"//", "/./", "/../"},
                              [&](auto part) { return wrapped.find(part) != std::string::npos; });
}

/// Whether it could be taken for a name that Baton or MLflow makes.
bool is_reserved(std::string_view key) {
  if (key.starts_with("mlflow.") || key.starts_with("baton.")) return true;
  const auto dashes = key.rfind("--");
  if (dashes == std::string_view::npos) return false;
  const std::string_view end = key.substr(dashes + 2);
  if (end.starts_with('v')) return end.find_first_not_of("0123456789", 1) == std::string_view::npos;
  return end.size() == kHashDigits &&
         end.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::string flattened(std::string name) {
  std::ranges::replace(name, '/', '_');
  if (name.starts_with("..")) name[0] = '_';
  return name;
}

std::string hashed_name(std::string_view key) {
  const std::string name = fmt::format(
      "{}--{:010x}", text_prefix(with_allowed_characters(key), kLongestName - kHashDigits - 2),
      checksum(bytes_of(key)) >> (64 - (4 * kHashDigits)));
  return is_normal_path(name) ? name : flattened(name);
}

}  // namespace

std::string_view head(std::string_view text, std::size_t bytes) { return text_prefix(text, bytes); }

std::string acceptable_name(std::string_view key) {
  const bool is_fine = key.size() <= kLongestName && with_allowed_characters(key) == key &&
                       is_normal_path(key) && !is_reserved(key);
  return is_fine ? std::string{key} : hashed_name(key);
}

std::string version_name(const std::string& name, int version) {
  return version == 1 ? name : fmt::format("{}--v{}", name, version);
}

void Names::add(const std::string& name) {
  taken_.insert(name);
  taken_in_lower_case_.insert(lower_case(name));
}

const std::string& Names::name_of(const std::string& key) {
  if (const auto known = by_key_.find(key); known != by_key_.end()) return known->second;

  const std::string hashed = hashed_name(key);
  std::string plain = hashed;
  std::ranges::replace(plain, ':', '_');
  const std::array choices{acceptable_name(key), hashed, flattened(hashed), plain,
                           flattened(plain)};
  const auto* choice =
      std::ranges::find_if(choices, [&](const auto& name) { return taken_.contains(name); });
  if (choice == choices.end()) {
    choice = std::find_if(choices.begin(), choices.end() - 1, [&](const std::string& name) {
      return !clashes(name) && (!avoids_colons_ || name.find(':') == std::string::npos);
    });
  }
  add(*choice);
  return by_key_[key] = *choice;
}

bool Names::clashes(const std::string& name) const {
  // MySQL and SQL Server ignore case.
  if (taken_in_lower_case_.contains(lower_case(name))) return true;
  if (!are_paths_) return false;
  for (auto slash = name.find('/'); slash != std::string::npos; slash = name.find('/', slash + 1)) {
    if (taken_.contains(name.substr(0, slash))) return true;
  }
  const auto below = taken_.lower_bound(name + '/');
  return below != taken_.end() && below->starts_with(name + '/');
}

}  // namespace baton::detail::mlflow
