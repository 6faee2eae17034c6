#pragma once

#include <bit>
#include <cstdint>
#include <string_view>
#include <type_traits>

namespace baton {

/// An IEEE half-precision number, and a "brain float". Baton stores and converts them; it does no
/// arithmetic on them outside `all_reduce`. Conversion from float rounds to the nearest even.
struct Float16 {
  std::uint16_t bits = 0;

  static Float16 from_float(float value);
  [[nodiscard]] float to_float() const;
  bool operator==(const Float16&) const = default;
};

struct BFloat16 {
  std::uint16_t bits = 0;

  static BFloat16 from_float(float value);
  [[nodiscard]] float to_float() const;
  bool operator==(const BFloat16&) const = default;
};

/// The type of a checkpoint's entry or a dataset's column.
enum class ElementType : std::uint8_t {
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  float16,
  bfloat16,
  float32,
  float64,
  long_double,
  boolean,
  string,
  random_engine,
  random_distribution,
  serialized,
};

/// The enumerator's own name.
std::string_view to_string(ElementType type);

/// A type that arrays can hold.
template <typename T>
concept Element =
    std::is_arithmetic_v<T> || std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

/// Integers go by size and sign, so `long` and `long long` are one type.
template <Element T>
inline constexpr ElementType element_type_of = [] {
  if (std::is_same_v<T, bool>) return ElementType::boolean;
  if (std::is_same_v<T, Float16>) return ElementType::float16;
  if (std::is_same_v<T, BFloat16>) return ElementType::bfloat16;
  if (std::is_same_v<T, float>) return ElementType::float32;
  if (std::is_same_v<T, double>) return ElementType::float64;
  if (std::is_same_v<T, long double>) return ElementType::long_double;
  const ElementType narrowest = std::is_signed_v<T> ? ElementType::int8 : ElementType::uint8;
  return static_cast<ElementType>(static_cast<int>(narrowest) + std::countr_zero(sizeof(T)));
}();

}  // namespace baton
