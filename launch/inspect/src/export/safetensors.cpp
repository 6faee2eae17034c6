#include "export/safetensors.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>
#include <map>
#include <utility>
#include <vector>

#include "checkpoint/storage/range_reader.hpp"
#include "core/files.hpp"
#include "core/text.hpp"

namespace baton::inspect {
namespace {

constexpr std::int64_t kHeaderSizeBytes = sizeof(std::uint64_t);
constexpr std::int64_t kLargestHeader = 100'000'000;  // What the library agrees to read.

/// Bytes that go from one of the checkpoint's files to the data that follows the header.
struct TensorCopy {
  std::int64_t file = 0;
  std::int64_t from = 0;
  std::int64_t to = 0;
  std::int64_t size = 0;
};

struct TensorPlan {
  std::string header{};
  std::vector<TensorCopy> copies{};
  /// Tensors that are stored as boxes, by their place in the data.
  std::map<std::int64_t, std::span<const detail::Piece>> tiled{};
  std::int64_t data_size = 0;
};

void append_copies(const detail::StoredCheckpoint& checkpoint,
                   std::span<const detail::Piece> pieces, TensorPlan& plan) {
  const detail::Piece& first = pieces.front();
  const std::int64_t count = detail::element_count(first.shape).value_or(0);
  if (count > 0 && std::ranges::any_of(pieces, &detail::Piece::is_box)) {
    plan.tiled[plan.data_size] = pieces;
    plan.data_size += count * detail::size_of(first.type);
    return;
  }
  std::int64_t done = 0;
  for (const detail::Piece& piece : pieces) {
    if (piece.count == 0) continue;
    if (piece.first != done || piece.type != first.type) break;
    plan.copies.push_back({piece.file, piece.offset, plan.data_size, piece.bytes()});
    plan.data_size += piece.bytes();
    done += piece.count;
  }
  if (done != count) {
    throw detail::Damage(checkpoint.folder(), fmt::format("has {} of the {} elements of {}", done,
                                                          count, detail::quote(first.name)));
  }
}

/// transformers has refused a file that does not name the format.
std::string header_start() {
  return fmt::format(R"({{"{}":{{"format":"pt","iteration":")", kSafetensorsMetadata);
}

TensorPlan plan_tensors(const detail::StoredCheckpoint& checkpoint, const Tensors& tensors) {
  // The format allows no gaps, so only this order aligns every tensor for a reader that maps it.
  std::vector<const Tensors::value_type*> widest_first;
  for (const auto& tensor : tensors) widest_first.push_back(&tensor);
  std::ranges::stable_sort(widest_first, std::greater{}, [](const Tensors::value_type* tensor) {
    return detail::size_of(tensor->second.pieces[0].type) * (tensor->second.is_complex ? 2 : 1);
  });

  TensorPlan plan{.header =
                      fmt::format(R"({}{}"}})", header_start(), checkpoint.summary().iteration)};
  for (const auto* tensor : widest_first) {
    const auto& [pieces, is_complex] = tensor->second;
    const auto shape =
        std::span{pieces[0].shape}.first(pieces[0].shape.size() - (is_complex ? 1 : 0));
    const std::int64_t begin = plan.data_size;
    append_copies(checkpoint, pieces, plan);
    plan.header += ',';
    detail::append_quoted(plan.header, tensor->first);
    plan.header += fmt::format(R"(:{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})",
                               is_complex ? "C64" : safetensors_type(pieces[0].type).value(),
                               fmt::join(shape, ","), begin, plan.data_size);
  }
  plan.header += '}';
  while (std::ssize(plan.header) % kHeaderSizeBytes != 0) plan.header += ' ';
  if (std::ssize(plan.header) > kLargestHeader) {
    throw Refusal(
        fmt::format("{} entries need a larger header than safetensors allows. Export "
                    "them in parts, with --prefix.",
                    tensors.size()));
  }
  // Each block is then read once, however the ranks shared out the entries.
  std::ranges::sort(plan.copies, {},
                    [](const TensorCopy& copy) { return std::pair{copy.file, copy.from}; });
  return plan;
}

}  // namespace

std::optional<std::string_view> safetensors_type(ElementType type) {
  using enum ElementType;
  constexpr auto kNames = std::to_array<std::pair<ElementType, std::string_view>>({
      {int8, "I8"},
      {int16, "I16"},
      {int32, "I32"},
      {int64, "I64"},
      {uint8, "U8"},
      {uint16, "U16"},
      {uint32, "U32"},
      {uint64, "U64"},
      {float16, "F16"},
      {bfloat16, "BF16"},
      {float32, "F32"},
      {float64, "F64"},
      {boolean, "BOOL"},
      {float8_e4m3fn, "F8_E4M3"},
      {float8_e4m3fnuz, "F8_E4M3FNUZ"},
      {float8_e5m2, "F8_E5M2"},
      {float8_e5m2fnuz, "F8_E5M2FNUZ"},
      {float8_e8m0fnu, "F8_E8M0"},
  });
  for (const auto& [known, name] : kNames) {
    if (known == type) return name;
  }
  return std::nullopt;
}

bool is_own_export(detail::File& file) {
  const std::string start = header_start();
  return detail::read_text(file, kHeaderSizeBytes, std::ssize(start)) == start;
}

std::int64_t write_safetensors(const detail::StoredCheckpoint& checkpoint, const Tensors& tensors,
                               detail::File& file) {
  const TensorPlan plan = plan_tensors(checkpoint, tensors);
  const std::int64_t header_size = std::ssize(plan.header);
  detail::write_at(file, 0, std::as_bytes(std::span{&header_size, 1}));
  detail::write_at(file, kHeaderSizeBytes, detail::bytes_of(plan.header));
  const std::int64_t data_start = kHeaderSizeBytes + header_size;

  std::vector<std::byte> buffer(detail::kBlockSize);
  detail::RangeReader reader{checkpoint};
  for (const TensorCopy& copy : plan.copies) {
    for (std::int64_t done = 0; done < copy.size;) {
      const std::int64_t rest_of_block =
          detail::kBlockSize - ((copy.from + done) % detail::kBlockSize);
      const std::int64_t size = std::min(rest_of_block, copy.size - done);
      const auto part = std::span{buffer}.first(static_cast<std::size_t>(size));
      reader.read({copy.file, copy.from + done, size, part.data()});
      detail::write_at(file, data_start + copy.to + done, part);
      done += size;
    }
  }
  // A window takes bytes from every box in its rows, so it spans many blocks.
  constexpr std::int64_t kWindow = 16 * detail::kBlockSize;
  for (const auto& [start, pieces] : plan.tiled) {
    const std::int64_t size = detail::size_of(pieces[0].type);
    const std::int64_t bytes = detail::element_count(pieces[0].shape).value_or(0) * size;
    for (std::int64_t done = 0; done < bytes; done += kWindow) {
      buffer.resize(static_cast<std::size_t>(std::min(kWindow, bytes - done)));
      reader.read_elements(pieces, done / size, buffer);
      detail::write_at(file, data_start + start + done, buffer);
    }
  }
  return data_start + plan.data_size;
}

}  // namespace baton::inspect
