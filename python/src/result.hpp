#pragma once

#include <baton/result.hpp>

#include "metrics.hpp"

namespace baton::python {

/// What the constructor of baton.Result takes.
inline Dict fields_of(const Result& result) {
  Dict fields;
  fields["status"] = to_string(result.status);
  fields["error"] = to_text(result.error);
  fields["metrics"] = to_dict(result.metrics);
  fields["latest_checkpoint"] = result.latest_checkpoint;
  fields["best_checkpoint"] = result.best_checkpoint;
  fields["best_checkpoints"] = result.best_checkpoints;
  fields["trial_dir"] = result.trial_dir;
  fields["earliest_good_checkpoint"] = result.earliest_good_checkpoint;
  fields["best_model"] = result.best_model;
  return fields;
}

}  // namespace baton::python
