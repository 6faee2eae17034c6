#pragma once

// The settings that can come from outside the program, by key, such as "checkpoints.keep".

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/settings/settings.hpp"
#include "core/process.hpp"

// These keep no state. After a Refusal, `settings` may be partly changed.
namespace baton::detail {

/// Names the TOML file.
inline constexpr const char* kConfigVariable = "BATON_CONFIG";

std::vector<std::string> setting_keys();
/// "BATON_CHECKPOINTS_KEEP".
std::string variable_for(std::string_view key);

/// Throws Refusal, starting with `origin`, for a bad value, or for an unknown key, with the near
/// one.
void apply_setting(Settings& settings, std::string_view key, std::string_view text,
                   std::string_view origin);

/// The settings in the file that BATON_CONFIG names, if it does, as variables. Throws Refusal.
Variables variables_from_file(const Variables& variables);

/// Applies the BATON_* variables that are not empty. One that is no setting is refused if it looks
/// like a slip for one, and is otherwise taken to be someone else's.
void apply_variables(Settings& settings, const Variables& variables);

/// A value as a variable would spell it. A list has commas between its items.
struct FileSetting {
  std::string key{};  ///< With dots between the names of its tables.
  std::string text{};
  std::string origin{};  ///< "baton.toml, line 3"
};

/// Throws Refusal, naming the line, if the file cannot be read, is not TOML, or is over 64 KiB.
std::vector<FileSetting> read_toml_file(const std::filesystem::path& path);

}  // namespace baton::detail
