#include "formats/token_headers.hpp"

#include <baton/error.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "core/files.hpp"
#include "core/text.hpp"
#include "formats/signatures.hpp"

namespace baton::detail {
namespace {

// A Megatron index has a signature, a 64-bit version, a type code, and 64-bit counts of sequences
// and of documents. Then come each sequence's 32-bit length, and each one's 64-bit offset.
// fairseq's index is the same, but has no documents.
constexpr std::string_view kMegatronSignature{"MMIDIDX\0\0", 9};
constexpr std::int64_t kMegatronHeaderBytes = 34;
constexpr std::int64_t kFairseqHeaderBytes = 26;

bool is_regular(const Path& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored);
}

bool is_megatron_index(const Path& path) {
  return path.extension() == ".idx" && is_regular(path) &&
         read_text(*file_system().open(path, OpenMode::read), 0, std::ssize(kMegatronSignature)) ==
             kMegatronSignature;
}

ElementType megatron_type(const Path& index, int code) {
  using enum ElementType;
  const std::map<int, ElementType> types{{1, uint8}, {2, int8},   {3, int16},  {4, int32},
                                         {5, int64}, {8, uint16}, {9, uint32}, {10, uint64}};
  if (!types.contains(code)) {
    throw Error(
        fmt::format("{} is a Megatron index with the type code {}, which is no integer type. Check "
                    "what wrote it.",
                    quote(index.string()), code));
  }
  return types.at(code);
}

}  // namespace

std::vector<Path> without_megatron_indexes(const std::vector<Path>& paths) {
  std::set<Path> listed;
  for (const Path& path : paths) listed.insert(std::filesystem::absolute(path).lexically_normal());
  std::vector<Path> kept;
  for (const Path& path : paths) {
    if (!is_megatron_index(path)) {
      kept.push_back(path);
      continue;
    }
    const Path tokens = Path{path}.replace_extension(".bin");
    if (!is_regular(tokens)) {
      throw Error(
          fmt::format("{} is a Megatron index, but its tokens are missing. Put {} beside it.",
                      quote(path.string()), quote(tokens.filename().string())));
    }
    if (!listed.contains(std::filesystem::absolute(tokens).lexically_normal())) {
      kept.push_back(tokens);
    }
  }
  return kept;
}

std::optional<TokenLayout> megatron_layout(const Path& path, std::int64_t size) {
  const Path index = Path{path}.replace_extension(".idx");
  if (path.extension() != ".bin" || !is_megatron_index(index)) return std::nullopt;
  const std::unique_ptr<File> file = file_system().open(index, OpenMode::read);
  const std::string header = read_text(*file, 0, kMegatronHeaderBytes);
  const auto count = number_at<std::int64_t>(header, 18);
  const bool is_possible = count >= 0 && count <= file->size() / 12;
  const std::int64_t before = is_possible ? file->size() - (12 * count) : 0;
  const std::int64_t lengths = before == kFairseqHeaderBytes ? before : kMegatronHeaderBytes;
  if (number_at<std::int64_t>(header, 9) != 1 || before < lengths) {
    throw Error(fmt::format(
        "{} is a Megatron index that is damaged, or not of version 1. Copy or download it again.",
        quote(index.string())));
  }
  const ElementType type = megatron_type(index, number_at<std::uint8_t>(header, 17));

  std::uint64_t end = 0;
  if (count > 0) {
    const auto length = number_at<std::uint32_t>(read_text(*file, lengths + (4 * count) - 4, 4), 0);
    end = number_at<std::uint64_t>(read_text(*file, lengths + (12 * count) - 8, 8), 0) +
          (length * static_cast<std::uint64_t>(size_of(type)));
  }
  if (end != static_cast<std::uint64_t>(size)) {
    throw Error(fmt::format(
        "{} has {} bytes, but its Megatron index {} says {}. Copy or download both again.",
        quote(path.string()), size, quote(index.string()), end));
  }
  return TokenLayout{type, 0, "its Megatron index"};
}

std::optional<TokenLayout> llmc_layout(const Path& path, std::string_view head, std::int64_t size,
                                       std::optional<ElementType> wanted) {
  // The header is 256 32-bit numbers: one for the kind of file, a version, and the tokens' count.
  constexpr std::int64_t kHeaderBytes = 1024;
  constexpr std::int32_t kGpt2 = 20240520;
  constexpr std::int32_t kLlama3 = 20240801;
  constexpr std::array kOtherKinds{20240326, 20240327, 20240328, 20240522, 20240803};
  const auto kind = number_at<std::int32_t>(head, 0);
  if (std::ranges::count(kOtherKinds, kind) > 0) {
    throw Error(fmt::format(
        "{} is a model, tokenizer or evaluation file of llm.c, and no run of tokens. Leave it out.",
        quote(path.string())));
  }
  if (kind != kGpt2 && kind != kLlama3) return std::nullopt;

  const std::int64_t count = number_at<std::uint32_t>(head, 8);
  const auto bytes_for = [&](ElementType type) { return kHeaderBytes + (count * size_of(type)); };
  ElementType type = kind == kGpt2 ? ElementType::uint16 : ElementType::uint32;
  if (wanted && size > bytes_for(type) && size == bytes_for(*wanted)) type = *wanted;
  if (size != bytes_for(type)) {
    throw Error(fmt::format(
        "{} has {} bytes, but its llm.c header says {} {} tokens, which makes {}. Copy or download "
        "it again, or set TokenOptions::type if its tokens are wider.",
        quote(path.string()), size, count, to_string(type), bytes_for(type)));
  }
  return TokenLayout{type, kHeaderBytes, "its llm.c header"};
}

}  // namespace baton::detail
