#pragma once

#include <string>
#include <vector>

#include "checkpoint/format/description.hpp"
#include "trial/run_record.hpp"

namespace baton::inspect {

/// Applies the value of `rewind --skip` to the skips that a trial has recorded, for a rewind to the
/// checkpoint with this summary. `last_start` is when its last attempt began. Throws Refusal, with
/// `skips` unchanged, if it cannot be met.
void change_skips(std::vector<detail::SkippedBatches>& skips, const std::string& request,
                  const detail::Summary& summary, double last_start);

/// A sentence for each of those that a run from that checkpoint has yet to come to.
std::vector<std::string> describe_skips(const std::vector<detail::SkippedBatches>& skips,
                                        const detail::Summary& summary);

}  // namespace baton::inspect
