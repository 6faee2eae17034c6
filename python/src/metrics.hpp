#pragma once

#include <baton/metrics.hpp>

#include "bindings.hpp"

namespace baton::python {

/// Mappings and lists inside it flatten, and None is left out. Throws Refusal, naming the key, for
/// a value that is no number, boolean, text or path.
Metrics to_metrics(nb::handle mapping);
Dict to_dict(const Metrics& metrics);

}  // namespace baton::python
