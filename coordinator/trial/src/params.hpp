#pragma once

#include <baton/metrics.hpp>

#include <string>
#include <vector>

namespace baton::detail {

/// How `now` differs from `before`, a phrase for each key, such as `"lr" was 0.1 and is now 0.2`.
/// A key in `may_change` is left out, and so are the keys nested under it.
std::vector<std::string> changed_params(const Metrics& before, const Metrics& now,
                                        const std::vector<std::string>& may_change);

}  // namespace baton::detail
