#include <fmt/core.h>

#include <algorithm>

#include "core/text.hpp"
#include "data/table.hpp"
#include "formats/array_file.hpp"
#include "formats/formats.hpp"
#include "formats/signatures.hpp"
#include "formats/token_headers.hpp"

namespace baton::detail {
namespace {

/// All of a file's tokens.
struct Tokens {
  Field first;
  std::int64_t count;
};

void check_range(std::string_view option, std::int64_t value, std::int64_t least) {
  constexpr std::int64_t kMost = kMostBytesAtOnce / 8;
  if (value < least || value > kMost) {
    throw Error(fmt::format("TokenOptions::{} is {}. Set it to a number from {} to {}.", option,
                            value, least, kMost));
  }
}

Tokens npy_tokens(const Path& path, const TokenOptions& options) {
  ArrayFile file{path};
  const ArrayHeader header = read_npy_header(file);
  auto [field, fault] = header.fields.front();
  const ElementType type = field.column.type;
  if (!fault.empty() || !is_integer_type(type) || header.record_bytes != size_of(type)) {
    file.fail(fmt::format(
        "holds {}, and tokens are integers in one dimension. Flatten it, or use Dataset::open.",
        header.type_and_shape));
  }
  if (options.type.value_or(type) != type) {
    file.fail(fmt::format("holds {}, but TokenOptions::type is {}. Leave that unset.",
                          to_string(type), to_string(*options.type)));
  }
  field.offset = file.values_offset(header);
  return {field, header.size};
}

Tokens flat_tokens(const std::string& name, std::int64_t size, const TokenOptions& options) {
  if (!options.type) {
    throw Error(fmt::format(
        "{} is a flat file, which does not say what its tokens are. Set TokenOptions::type.",
        name));
  }
  const std::int64_t bytes = size - options.header_bytes;
  const std::int64_t width = size_of(*options.type);
  if (bytes < 0 || bytes % width != 0) {
    throw Error(
        fmt::format("{} has {} bytes, which is not a header of {} and then whole {} tokens. Check "
                    "TokenOptions::type and header_bytes, or copy the file again.",
                    name, size, std::int64_t{options.header_bytes}, to_string(*options.type)));
  }
  return {{{"", *options.type, {}}, options.header_bytes}, bytes / width};
}

Tokens described_tokens(const std::string& name, std::int64_t size, const TokenLayout& layout,
                        const TokenOptions& options) {
  if (options.type.value_or(layout.type) != layout.type) {
    throw Error(fmt::format("{} holds {} by {}, but TokenOptions::type is {}. Leave that unset.",
                            name, to_string(layout.type), layout.source, to_string(*options.type)));
  }
  if (options.header_bytes != 0 && options.header_bytes != layout.header_bytes) {
    throw Error(
        fmt::format("{} has its tokens from byte {} by {}, but TokenOptions::header_bytes is {}. "
                    "Leave that unset.",
                    name, layout.header_bytes, layout.source, std::int64_t{options.header_bytes}));
  }
  return {{{"", layout.type, {}}, layout.header_bytes},
          (size - layout.header_bytes) / size_of(layout.type)};
}

Tokens tokens_in(const Path& path, const PooledFile& file, const TokenOptions& options) {
  std::string head(static_cast<std::size_t>(std::min(file.size(), kHeadBytes)), '\0');
  file.read(0, std::as_writable_bytes(std::span{head}));
  if (head.size() >= 16 && is_npy(head)) return npy_tokens(path, options);

  const std::string name = quote(path.string());
  std::optional<TokenLayout> layout = megatron_layout(path, file.size());
  if (!layout) layout = llmc_layout(path, head, file.size(), options.type);
  if (layout) return described_tokens(name, file.size(), *layout, options);

  check_is_flat(path, head, file.size(),
                /*takes_text=*/options.type && size_of(*options.type) == 1);
  return flat_tokens(name, file.size(), options);
}

}  // namespace

TablePtr open_tokens(const std::vector<Path>& files, const TokenOptions& options) {
  const std::int64_t length = options.sequence_length;
  const std::int64_t stride = options.stride.value_or(length);
  check_range("sequence_length", length, 1);
  check_range("stride", stride, 1);
  check_range("header_bytes", options.header_bytes, 0);
  if (options.type && !is_integer_type(*options.type)) {
    throw Error(fmt::format("TokenOptions::type is {}. Set it to the tokens' integer type.",
                            to_string(*options.type)));
  }

  std::vector<NamedTable> parts;
  std::int64_t longest = 0;
  for (const Path& path : without_megatron_indexes(files)) {
    const auto file = std::make_shared<PooledFile>(path);
    auto [field, count] = tokens_in(path, *file, options);
    field.column = {kOnlyColumn, field.column.type, {length}};
    const std::int64_t size = count < length ? 0 : ((count - length) / stride) + 1;
    parts.push_back(
        {path.string(), strided_table(file, size, stride * size_of(field.column.type), {field})});
    longest = std::max(longest, count);
  }
  if (longest < length) {
    throw Error(
        fmt::format("{}{} has too few tokens for a sequence of {}: at most {}. Lower "
                    "TokenOptions::sequence_length, or check the data.",
                    quote(parts.front().name), parts.size() > 1 ? ", like every other file," : "",
                    length, longest));
  }
  return join_tables(parts);
}

}  // namespace baton::detail
