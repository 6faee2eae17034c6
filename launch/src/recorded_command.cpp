#include "recorded_command.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "coordinator/settings/settings.hpp"
#include "coordinator/supervisor_protocol.hpp"
#include "core/scheduler.hpp"
#include "core/secrets.hpp"
#include "trial/provenance.hpp"

namespace baton::launch {
namespace {

/// Calls `change` with the value of each use of one of Baton's own options.
template <typename Change>
void change_values(std::vector<std::string>& words, const std::string& option,
                   const Change& change) {
  for (std::size_t at = 1; at < words.size() && words[at] != "--"; ++at) {
    if (words[at - 1] == option) words[at] = change(words[at]);
    if (words[at].starts_with(option + "="))
      words[at] = option + "=" + change(words[at].substr(option.size() + 1));
  }
}

detail::Provenance own_command() {
  std::vector<std::string> words = detail::process_words();
  words.at(0) = "baton";
  const auto remember = [](const std::string& secret) {
    detail::remember_secrets({{"password", secret}});
  };
  change_values(words, "--env", [&](const std::string& value) {
    std::vector variables{value};
    const detail::Variables secrets = take_secrets(variables);
    if (secrets.empty()) return value;
    remember(secrets.begin()->second);
    return variables.front() + "=" + std::string{detail::kRedacted};
  });
  detail::Provenance own = detail::Provenance::of_command(words);
  for (std::size_t at = 0; at < words.size(); ++at) {
    const std::size_t hidden = own.command[at].find(detail::kRedacted);
    if (own.command[at] != words[at] && hidden < words[at].size())
      remember(words[at].substr(hidden));
  }
  return own;
}

}  // namespace

detail::Variables take_secrets(std::vector<std::string>& variables) {
  detail::Variables secrets;
  for (std::string& word : variables) {
    const std::size_t equals = word.find('=');
    if (equals == std::string::npos) continue;
    const std::string name = word.substr(0, equals);
    if (detail::redact(word) == word && !name.ends_with("KEY") &&
        !detail::is_secret(name, word.substr(equals + 1)))
      continue;
    secrets[name] = word.substr(equals + 1);
    word = name;
  }
  return secrets;
}

std::string recorded_command() {
  constexpr std::size_t kLongest = std::size_t{1} << 16;  // A variable may not have much more.
  detail::Provenance command = own_command();
  const auto submitted = detail::Json::parse(
      detail::environment(detail::kCommandVariable).value_or(""), nullptr, false);
  if (submitted.is_object() && !detail::environment(detail::kSupervisorVariable)) {
    command = detail::Provenance::decode(submitted);
    if (const auto index = detail::scheduler_array_index())
      change_values(command.command, "--array", [&](const std::string& /*all*/) { return *index; });
  }
  detail::Json json = detail::Json::object();
  command.encode(json);
  const std::string text = detail::dump_json(json);
  return text.size() <= kLongest ? text : "";
}

}  // namespace baton::launch
