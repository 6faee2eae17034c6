#pragma once

#include <baton/metrics.hpp>

#include "bindings.hpp"

namespace baton::python {

/// Mappings and lists inside it flatten, and None is left out. Throws Refusal, naming the key, for
/// a value that is no number, boolean, text or path.
Metrics to_metrics(nb::handle mapping);
nb::dict to_dict(const Metrics& metrics);

/// Bytes that are not UTF-8 become U+FFFD.
nb::object to_text(std::string_view text);

}  // namespace baton::python
