#pragma once

#include <baton/checkpoint_config.hpp>

#include <optional>
#include <string>
#include <vector>

namespace baton::launch {

struct ReportOptions {
  std::string path{};
  std::optional<std::string> output{};  ///< "-" is standard output.
  std::vector<std::string> metrics{};   ///< Shell patterns. With none, all match.
  /// For an experiment, as in StatusOptions.
  std::string sort{};
  std::optional<Order> order{};
};

/// `baton report`. Returns its exit code. It changes nothing but its output, and is safe while a
/// job runs. Throws Refusal for a path that is no run, and rather than replace what is no web page.
int write_report(const ReportOptions& options);

}  // namespace baton::launch
