// A checkpoint's values, read with no State.

#include "checkpoint/storage/stored_values.hpp"

#include <baton/checkpoint.hpp>

#include <fmt/core.h>

#include <memory>

#include "array.hpp"
#include "bindings.hpp"
#include "checkpoint/format/cast.hpp"
#include "checkpoint/storage/range_reader.hpp"
#include "core/heartbeat.hpp"

namespace baton::python {
namespace {

const detail::StoredCheckpoint& stored_state(const Checkpoint& checkpoint) {
  const detail::StoredCheckpoint* const stored = detail::CheckpointAccess::stored(checkpoint);
  if (stored != nullptr) return *stored;
  throw Refusal(fmt::format("cannot read {}: it holds no State, but the program's own files.",
                            checkpoint.path().string()));
}

struct ReadValue {
  detail::StoredValue value{};
  ElementType type{};
  std::vector<std::byte> bytes{};
};

/// The floats that NumPy lacks become float32, which holds them exactly.
ReadValue read_value(detail::RangeReader& reader, const detail::StoredValue& value) {
  const detail::Piece whole = value.whole();
  std::vector<std::byte> bytes(static_cast<std::size_t>(whole.bytes()));
  reader.read_elements(value.pieces, 0, bytes);
  if (whole.type != ElementType::bfloat16 && !detail::is_float8(whole.type))
    return {value, whole.type, std::move(bytes)};
  std::vector<std::byte> wide(static_cast<std::size_t>(whole.count) * sizeof(float));
  detail::cast_elements(whole.type, bytes, ElementType::float32, wide);
  return {value, ElementType::float32, std::move(wide)};
}

/// Each item is the name, the rank or -1, the type, the variant, the shape and the bytes.
nb::list read_values(const Checkpoint& checkpoint, const std::string& prefix) {
  std::vector<ReadValue> values;
  {
    const nb::gil_scoped_release released;
    detail::with_heartbeat([&] {
      detail::RangeReader reader{stored_state(checkpoint)};
      for (const auto& value : detail::values_under(stored_state(checkpoint), prefix, "read"))
        values.push_back(read_value(reader, value));
    });
  }
  using Bytes = std::vector<std::byte>;
  nb::list items;
  for (auto& [value, type, bytes] : values) {
    auto kept = std::make_unique<Bytes>(std::move(bytes));
    const nb::capsule owner{kept.get(), [](void* held) noexcept {
                              const std::unique_ptr<Bytes> freed{static_cast<Bytes*>(held)};
                            }};
    const Bytes& owned = *kept.release();
    const detail::Piece& piece = value.pieces[0];
    items.append(
        nb::make_tuple(value.name, value.rank, to_string(type), piece.variant, piece.shape,
                       numpy_view(owned.data(), ElementType::uint8, {std::ssize(owned)}, owner)));
  }
  return items;
}

/// The arrays that an adapter has noted something of, by name.
std::map<std::string, std::string> array_notes(const Checkpoint& checkpoint) {
  std::map<std::string, std::string> notes;
  detail::with_heartbeat([&] {
    for (const detail::Piece& piece : stored_state(checkpoint).index().pieces) {
      if (piece.variant.starts_with('{') && !piece.name.starts_with(detail::kReplicasPrefix))
        notes.emplace(piece.name, piece.variant);
    }
  });
  return notes;
}

/// Throws Damage unless all the entries whose names begin with `start` are sound.
void verify_values(const Checkpoint& checkpoint, const std::string& start) {
  const detail::StoredCheckpoint& stored = stored_state(checkpoint);
  detail::with_heartbeat([&] {
    std::vector<detail::ByteRange> ranges;
    for (const detail::Piece& piece : stored.index().pieces) {
      if (piece.name.starts_with(start))
        ranges.push_back({piece.file, piece.offset, piece.bytes()});
    }
    detail::RangeReader{stored}.read(ranges);
  });
}

}  // namespace

void bind_stored_values(nb::module_& module) {
  module.def("read_values", &read_values, "checkpoint"_a, "prefix"_a);
  module.def("array_notes", &array_notes, "checkpoint"_a, WithoutGil{});
  module.def("verify_values", &verify_values, "checkpoint"_a, "start"_a, WithoutGil{});
}

}  // namespace baton::python
