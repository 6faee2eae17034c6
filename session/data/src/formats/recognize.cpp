#include <fmt/core.h>

#include <algorithm>
#include <string>
#include <string_view>

#include "core/encoding.hpp"
#include "core/text.hpp"
#include "formats/formats.hpp"
#include "formats/signatures.hpp"
#include "input_stream.hpp"

namespace baton::detail {
namespace {

[[noreturn]] void refuse_format(const Path& path, const ForeignFormat& format) {
  throw Error(fmt::format("{} is {}. {}", quote(path.string()), format.name, format.advice));
}

std::string next_bytes(InputStream& input, std::int64_t most) {
  std::string bytes(static_cast<std::size_t>(most), '\0');
  bytes.resize(static_cast<std::size_t>(input.read(std::as_writable_bytes(std::span{bytes}))));
  return bytes;
}

/// A format whose reader seeks in the file.
struct SeekingFormat {
  FileFormat format;
  std::string_view name;
};

std::optional<SeekingFormat> seeking_format(std::string_view head) {
  if (is_parquet(head)) return {{FileFormat::parquet, "a Parquet file"}};
  if (is_arrow_file(head)) return {{FileFormat::arrow_file, "an Arrow file"}};
  if (is_arrow_stream(head)) return {{FileFormat::arrow_stream, "an Arrow stream"}};
  if (is_npz(head)) return {{FileFormat::npz, "an .npz archive"}};
  return std::nullopt;
}

/// Tokens may begin as gzip does, but they do not unpack.
bool is_gzipped(const Path& path, std::string_view head) {
  if (!head.starts_with("\x1F\x8B")) return false;
  if (path.extension() == ".gz") return true;
  try {
    return !next_bytes(*open_stream(path), kHeadBytes).empty();
  } catch (const Error&) {
    return false;
  }
}

/// Stricter than the test for CSV, since 16-bit tokens pass for UTF-16, and a run of one token may
/// pass for Windows-1252.
bool is_surely_text(std::string_view head) {
  const auto share = [&](auto holds) {
    return static_cast<double>(std::ranges::count_if(head, holds)) /
           static_cast<double>(head.size());
  };
  if (head.size() < 16 || head.find_first_of(" ,\r\n") == std::string_view::npos) return false;
  if (head.starts_with("\xFF\xFE") || head.starts_with("\xFE\xFF")) {
    return share([](char c) { return c == 0; }) > 0.4 && !has_control_bytes(to_utf8(head));
  }
  return !has_control_bytes(head) && (share([](unsigned char c) { return c < 0x80; }) > 0.9 ||
                                      is_utf8(text_prefix(head, head.size() - 1)));
}

}  // namespace

FileFormat recognize(const Path& path) {
  // First, as an HDF5 file may start with any bytes that its writer likes.
  if (is_hdf5(path)) return FileFormat::hdf5;

  const std::unique_ptr<InputStream> input = open_stream(path);
  std::string head = next_bytes(*input, 512);
  if (head.empty()) refuse_format(path, {"empty", "Copy or download it again."});
  if (is_npy(head)) return FileFormat::npy;
  if (is_whole_idx(head, input->size())) return FileFormat::idx;

  head += next_bytes(*input, kHeadBytes - std::ssize(head));
  if (const auto found = seeking_format(head)) {
    if (input->size()) return found->format;
    throw Error(
        fmt::format("{} is {}, but gzipped: unpack it.", quote(path.string()), found->name));
  }
  if (const auto foreign = foreign_binary_format(head)) refuse_format(path, *foreign);
  if (is_idx(head)) return FileFormat::idx;
  // A stray control character further on is for the reader to judge.
  if (has_control_bytes(to_utf8(head.substr(0, 16)))) {
    refuse_format(path, {"not an HDF5, .npy, .npz, IDX, CSV, Parquet, Arrow or JSON Lines file",
                         "Convert it, or load it yourself and use Dataset::from. Dataset::tokens "
                         "reads flat files."});
  }
  const std::string text = to_utf8(head);
  if (is_json_lines(text)) return FileFormat::json_lines;
  if (const auto foreign = foreign_text_format(text)) refuse_format(path, *foreign);
  return FileFormat::csv;
}

void check_is_flat(const Path& path, std::string_view head, std::int64_t size, bool takes_text) {
  constexpr std::string_view kUseOpen = "Use Dataset::open, or save its tokens as .npy.";
  if (is_gzipped(path, head)) {
    refuse_format(path, {"compressed with gzip, and tokens are read in place", "Unpack it."});
  }
  if (is_hdf5(path)) refuse_format(path, {"an HDF5 file", kUseOpen});
  if (is_whole_idx(head, size)) refuse_format(path, {"an IDX file", kUseOpen});
  if (const auto found = seeking_format(head)) refuse_format(path, {found->name, kUseOpen});
  if (const auto foreign = foreign_binary_format(head)) {
    const std::string extension = lower_case(path.extension().string());
    if (foreign->extensions.empty() ||
        (!extension.empty() && foreign->extensions.find(extension + " ") != std::string::npos)) {
      refuse_format(path, *foreign);
    }
  }
  if (!is_surely_text(head)) return;
  const std::string text = to_utf8(head);
  if (is_json_lines(text)) refuse_format(path, {"JSON Lines", kUseOpen});
  if (const auto foreign = foreign_text_format(text)) refuse_format(path, *foreign);
  if (!takes_text) {
    refuse_format(path, {"text",
                         "Tokenize it first, or set TokenOptions::type to uint8 to take each byte "
                         "as a token. Dataset::open reads CSV."});
  }
}

TablePtr open_arrays(const Path& path, FileFormat format, const std::vector<std::string>& columns) {
  if (format == FileFormat::hdf5) return open_hdf5(path, columns);
  if (format == FileFormat::npz) return open_npz(path, columns);
  return format == FileFormat::npy ? open_npy(path, columns) : open_idx(path, columns);
}

}  // namespace baton::detail
