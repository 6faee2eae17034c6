#pragma once

#include "formats/strided_table.hpp"

namespace baton::detail {

/// An array whose first index varies fastest, so that each sample is spread over all of it. The
/// samples arrive in C order, like any others.
TablePtr fortran_table(RandomAccessPtr contents, std::int64_t size, const Field& field);

}  // namespace baton::detail
