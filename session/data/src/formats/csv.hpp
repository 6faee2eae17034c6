#pragma once

#include <baton/dataset.hpp>

#include <string_view>
#include <vector>

#include "core/file_system.hpp"
#include "data/table.hpp"

// Delimited text, as docs/guides/data.md describes it.
namespace baton::detail {

/// Whether contents that start with `head` could be text, in an encoding of any width.
bool is_text(std::string_view head);

/// Reads the file once, to check it and to note where its rows are. The table goes back to it for
/// the rows that are asked for. Throws Error, naming the path, the line and the cause.
TablePtr open_csv(const Path& path, const OpenOptions& options);

/// Text states no types, so files that belong together may be given different ones. Among the parts
/// that `open_csv` made, this turns a column whose types differ into float64, and leaves out of all
/// a column that one of them cannot give. Throws Error if no column remains.
void reconcile_csv(std::vector<NamedTable>& parts);

}  // namespace baton::detail
