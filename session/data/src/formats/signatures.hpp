#pragma once

#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>

// Tells formats by a file's first bytes, its head. Pure functions.
namespace baton::detail {

/// How long a head is, unless the file is shorter.
inline constexpr std::int64_t kHeadBytes = std::int64_t{1} << 14;

/// A format that Baton knows, but does not read.
struct ForeignFormat {
  std::string_view name;    ///< As in "a tar archive".
  std::string_view advice;  ///< Sentences.
  /// If the signature is so short that tokens may begin with it: the extensions that confirm it,
  /// each followed by a space.
  std::string_view extensions{};
};

std::optional<ForeignFormat> foreign_binary_format(std::string_view head);
/// `text` is a head in UTF-8.
std::optional<ForeignFormat> foreign_text_format(std::string_view text);

bool is_json_lines(std::string_view text);
bool is_parquet(std::string_view head);
bool is_arrow_file(std::string_view head);
bool is_arrow_stream(std::string_view head);
/// Whether it is a zip archive whose first member is a .npy file.
bool is_npz(std::string_view head);

/// Whether there is a byte that neither UTF-8 text nor a one-byte code page would have.
bool has_control_bytes(std::string_view bytes);

/// The little-endian number at `offset`, or 0 if the bytes end before it does.
template <typename Number>
Number number_at(std::string_view bytes, std::size_t offset) {
  Number number = 0;
  if (offset + sizeof(Number) <= bytes.size()) std::memcpy(&number, &bytes[offset], sizeof(Number));
  return number;
}

}  // namespace baton::detail
