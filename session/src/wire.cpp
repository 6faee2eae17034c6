#include "session/wire.hpp"

#include <cstdint>
#include <type_traits>
#include <variant>

namespace baton {
namespace {

template <typename Archive>
void exchange_value(Archive& archive, Metrics::Value& value) {
  std::visit(
      [&]<typename T>(T& held) {
        if constexpr (std::is_same_v<T, Reduced>) {
          detail::fields(archive, held.kind, held.value, held.weight);
        } else {
          archive & held;
        }
      },
      value);
}

template <std::size_t Index = 0>
Metrics::Value empty_value(std::size_t index) {
  if constexpr (Index + 1 < std::variant_size_v<Metrics::Value>) {
    if (index != Index) return empty_value<Index + 1>(index);
  }
  return Metrics::Value{std::in_place_index<Index>};
}

}  // namespace

void serialize(detail::OutArchive& archive, Metrics& metrics, unsigned /*version*/) {
  archive << metrics.size();
  for (const auto& [key, value] : metrics) {
    archive << key << static_cast<std::uint8_t>(value.index());
    exchange_value(archive, const_cast<Metrics::Value&>(value));  // It is only read.
  }
}

void serialize(detail::InArchive& archive, Metrics& metrics, unsigned /*version*/) {
  std::int64_t size = 0;
  archive >> size;
  for (std::int64_t i = 0; i < size; ++i) {
    std::string key;
    std::uint8_t index = 0;
    archive >> key >> index;
    Metrics::Value value = empty_value(index);
    exchange_value(archive, value);
    metrics.set(std::move(key), std::move(value));
  }
}

}  // namespace baton
