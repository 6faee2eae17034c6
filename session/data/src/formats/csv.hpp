#pragma once

#include <baton/dataset.hpp>

#include <nlohmann/json.hpp>

#include <vector>

#include "core/file_system.hpp"
#include "core/json.hpp"
#include "data/table.hpp"

namespace baton::detail {

// Delimited text, as docs/guides/data.md describes it.

/// Reads the whole file, to check it and to note its columns and where its rows are. One rank does
/// that for all. Throws Error, naming the path, the line and the cause.
Json index_csv(const Path& path, const OpenOptions& options);

/// A table that goes back to the file for the rows that are asked for.
TablePtr open_csv(const Path& path, const OpenOptions& options, const Json& index);

/// Text states no types, so files that belong together may be given different ones. Among the parts
/// that `open_csv` made, this turns a column whose types differ into float64, or into text if that
/// cannot hold it in one of them.
void reconcile_csv(std::vector<NamedTable>& parts);

}  // namespace baton::detail
