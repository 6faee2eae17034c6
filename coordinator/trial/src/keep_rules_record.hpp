#pragma once

#include <string>
#include <vector>

#include "trial/run_record.hpp"

namespace baton::detail {

/// Widens `config` by the keep rules that were set from outside in an earlier attempt, and are not
/// now. Adds to `settings` both the rules in force and those to remember.
void settle_keep_rules(const RunRecord& earlier, const std::vector<std::string>& set_from_outside,
                       CheckpointConfig& config, Metrics& settings);

}  // namespace baton::detail
