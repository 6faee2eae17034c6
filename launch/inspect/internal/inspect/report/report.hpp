#pragma once

#include <baton/checkpoint_config.hpp>

#include <optional>
#include <string>
#include <vector>

namespace baton::inspect {

struct ReportOptions {
  std::string path{};
  std::optional<std::string> output{};  ///< "-" is standard output.
  std::vector<std::string> metrics{};   ///< Shell patterns. With none, all match.
  /// For an experiment, as in StatusOptions.
  std::string sort{};
  std::optional<Order> order{};
};

/// `baton report`: writes one HTML page, and returns the exit code once its own threads have ended.
/// Safe while a job runs. Throws Refusal for a path that is not a run, or an existing output that
/// is not a web page. The output is replaced whole, or not at all, and nothing else changes.
int write_report(const ReportOptions& options);

}  // namespace baton::inspect

namespace baton::launch {
using inspect::ReportOptions;
}  // namespace baton::launch
