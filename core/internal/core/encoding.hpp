#pragma once

#include <string>

namespace baton::detail {

/// A text file's bytes as UTF-8 with no byte order mark. UTF-16 is told by its mark. Other bytes
/// that are not UTF-8 are read as Windows-1252, which is what Windows programs call "ANSI".
std::string to_utf8(std::string bytes);

}  // namespace baton::detail
