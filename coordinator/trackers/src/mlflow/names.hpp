#pragma once

#include <cstddef>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>

namespace baton::detail::mlflow {

/// The longest start of UTF-8 `text` that has at most `bytes` bytes and cuts no character.
std::string_view head(std::string_view text, std::size_t bytes);

/// `key` if MLflow takes it. Otherwise a likeness that it does take, `--` and a hash of the key.
/// No two keys get the same name, and none ends as `version_name` makes it.
std::string acceptable_name(std::string_view key);

/// The name for a param's `version`th value, since MLflow lets none change. The first has `name`.
std::string version_name(const std::string& name, int version);

/// The names of one run's metrics, or params, or tags. Some stores cannot hold certain pairs of
/// acceptable names. Of such a pair, the key that comes later gets a hashed name.
class Names {
 public:
  /// A file store keeps each name as a path, so it cannot hold both `a` and `a/b`.
  void treat_as_paths() { are_paths_ = true; }
  /// Older servers refuse them.
  void avoid_colons() { avoids_colons_ = true; }

  /// Notes a name that the server has.
  void add(const std::string& name);
  const std::string& name_of(const std::string& key);

 private:
  [[nodiscard]] bool clashes(const std::string& name) const;

  bool are_paths_ = false;
  bool avoids_colons_ = false;
  std::set<std::string> taken_;
  std::set<std::string> taken_in_lower_case_;
  std::unordered_map<std::string, std::string> by_key_;
};

}  // namespace baton::detail::mlflow
