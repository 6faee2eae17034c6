#pragma once

// Quoting for the commands and job scripts that Baton writes. These are pure functions.

#include <string>
#include <string_view>

namespace baton::detail {

/// Whether `text` has only ASCII letters, digits and `marks`.
bool is_made_of(std::string_view text, std::string_view marks);

/// One argument that bash reads as exactly these bytes, in any locale. It is printable ASCII on one
/// line: Grid Engine takes directives from any line of a script, even from within quotes.
std::string shell_word(std::string_view text);

}  // namespace baton::detail
