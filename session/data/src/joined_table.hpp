#pragma once

#include <string>
#include <vector>

#include "data/table.hpp"

namespace baton::detail {

/// One or more tables end to end, each named after its file. Columns are matched by name. Throws
/// Error, naming two of the files, if their columns differ.
TablePtr join_tables(const std::vector<NamedTable>& parts);

}  // namespace baton::detail
