#include "trial/provenance.hpp"

#include <pwd.h>
#include <unistd.h>
#include <nlohmann/json.hpp>

#include <array>
#include <filesystem>

#include "core/process.hpp"
#include "core/secrets.hpp"

namespace baton::detail {
namespace {

/// As it was when the library was loaded, since the program may change it.
const std::string kStartFolder = [] {
  std::error_code ignored;
  return std::filesystem::current_path(ignored).string();
}();

/// Calls `visit(key, member)` for each that is empty when it is not known.
template <typename Self, typename Visit>
void visit_provenance(Self& self, const Visit& visit) {
  visit("command", self.command);
  visit("variables", self.variables);
  visit("folder", self.folder);
  visit("user", self.user);
  visit("trial_dir", self.trial_dir);
  visit("git_commit", self.git_commit);
  visit("versions", self.versions);
  visit("datasets", self.datasets);
  visit("output", self.output);
}

}  // namespace

std::string user_name() {
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 16384> buffer{};
  ::getpwuid_r(::geteuid(), &entry, buffer.data(), buffer.size(), &found);
  return found != nullptr ? found->pw_name : std::to_string(::geteuid());
}

Provenance Provenance::of_command(const std::vector<std::string>& words) {
  remember_secrets({});
  Provenance own{
      .command = redact_words(words), .folder = redact_known(kStartFolder), .user = user_name()};
  for (const auto& [name, value] : environment_with_prefix("BATON_")) {
    if (!name.starts_with("BATON_SUPERVISOR") && name != "BATON_DEADLINE" &&
        !is_secret(name, value))
      own.variables[name] = redact_known(value);
  }
  return own;
}

void Provenance::encode(Json& attempt) const {
  visit_provenance(*this, [&](const char* key, const auto& member) {
    if (!member.empty()) attempt[key] = member;
  });
  if (git_dirty) attempt["git_dirty"] = *git_dirty;
}

Provenance Provenance::decode(const Json& attempt) {
  Provenance found;
  visit_provenance(found, [&](const char* key, auto& member) {
    if (attempt.contains(key)) attempt.at(key).get_to(member);
  });
  if (attempt.contains("git_dirty")) found.git_dirty = attempt.at("git_dirty").get<bool>();
  return found;
}

}  // namespace baton::detail
