#include "checkpoint/format/cast.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>
#include <vector>

#include "core/element.hpp"

namespace baton::detail {
namespace {

template <typename T>
T element_at(std::span<const std::byte> bytes, std::size_t i) {
  T value{};
  std::memcpy(&value, bytes.data() + (i * sizeof(T)), sizeof(T));
  return value;
}

template <typename T>
void set_element(std::span<std::byte> bytes, std::size_t i, T value) {
  std::memcpy(bytes.data() + (i * sizeof(T)), &value, sizeof(T));
}

/// Calls `work` with a value of the one of `Types` that `type` stands for.
template <typename... Types>
void with_one_of(ElementType type, const auto& work) {
  ((type == element_type_of<Types> ? work(Types{}) : void()), ...);
}

void with_float(ElementType type, const auto& work) {
  with_one_of<Float16, BFloat16, float, double, long double>(type, work);
}

void with_integer(ElementType type, const auto& work) {
  with_one_of<std::int8_t, std::int16_t, std::int32_t, std::int64_t, std::uint8_t, std::uint16_t,
              std::uint32_t, std::uint64_t>(type, work);
}

bool is_integer(ElementType type) { return type <= ElementType::uint64; }

double float8_value(ElementType type, std::byte stored) {
  using enum ElementType;
  const auto bits = std::to_integer<unsigned>(stored);
  const double sign = bits >= 0x80 ? -1 : 1;
  if (count_non_finite(type, {&stored, 1}) > 0) {
    const bool is_infinite = type == float8_e5m2 && (bits & 3U) == 0;
    return is_infinite ? sign * std::numeric_limits<double>::infinity()
                       : std::numeric_limits<double>::quiet_NaN();
  }
  if (type == float8_e8m0fnu) return std::ldexp(1.0, static_cast<int>(bits) - 127);
  const int digits = type == float8_e4m3fn || type == float8_e4m3fnuz ? 3 : 2;
  const int bias = (digits == 3 ? 7 : 15) + (type == float8_e4m3fn || type == float8_e5m2 ? 0 : 1);
  const auto unit = 1U << static_cast<unsigned>(digits);
  const auto exponent = static_cast<int>((bits & 0x7FU) / unit);
  const unsigned mantissa = (bits % unit) + (exponent == 0 ? 0 : unit);
  return sign * std::ldexp(mantissa, std::max(exponent, 1) - bias - digits);
}

bool cast_integers(ElementType from, std::span<const std::byte> bytes, ElementType to,
                   std::span<std::byte> into) {
  bool fits = true;
  with_integer(from, [&]<typename From>(From) {
    with_integer(to, [&]<typename To>(To) {
      for (std::size_t i = 0; i < bytes.size() / sizeof(From); ++i) {
        const auto value = element_at<From>(bytes, i);
        fits = fits && std::in_range<To>(value);
        if (!into.empty()) set_element(into, i, static_cast<To>(value));
      }
    });
  });
  return fits;
}

bool cast_floats(ElementType from, std::span<const std::byte> bytes, ElementType to,
                 std::span<std::byte> into) {
  constexpr std::size_t kRun = 4096;
  const auto from_size = static_cast<std::size_t>(size_of(from));
  const auto to_size = static_cast<std::size_t>(size_of(to));
  const std::size_t count = bytes.size() / from_size;
  std::vector<double> values;
  std::vector<std::byte> spare(into.empty() ? kRun * to_size : 0);
  bool fits = true;
  for (std::size_t done = 0; done < count; done += kRun) {
    values.resize(std::min(kRun, count - done));
    const auto run = bytes.subspan(done * from_size, values.size() * from_size);
    const auto made = (into.empty() ? std::span{spare} : into.subspan(done * to_size))
                          .first(values.size() * to_size);
    to_doubles(from, run, values);
    from_doubles(values, to, made);
    fits = fits && count_non_finite(to, made) == count_non_finite(from, run);
  }
  return fits;
}

}  // namespace

bool is_wide_float(ElementType type) {
  return type >= ElementType::float16 && type <= ElementType::long_double;
}

void to_doubles(ElementType type, std::span<const std::byte> bytes, std::span<double> into) {
  if (is_float8(type)) {
    std::ranges::transform(bytes, into.begin(),
                           [type](std::byte bits) { return float8_value(type, bits); });
  }
  with_float(type, [&]<typename T>(T) {
    for (std::size_t i = 0; i < into.size(); ++i) {
      if constexpr (std::is_floating_point_v<T>) {
        into[i] = static_cast<double>(element_at<T>(bytes, i));
      } else {
        into[i] = element_at<T>(bytes, i).to_float();
      }
    }
  });
}

void from_doubles(std::span<const double> values, ElementType type, std::span<std::byte> into) {
  with_float(type, [&]<typename T>(T) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      if constexpr (std::is_floating_point_v<T>) {
        set_element(into, i, static_cast<T>(values[i]));
      } else {
        set_element(into, i, T::from_float(static_cast<float>(values[i])));
      }
    }
  });
}

bool can_cast(ElementType from, ElementType to) {
  if (from == ElementType::long_double || to == ElementType::long_double) return false;
  return is_integer(from) ? is_integer(to)
                          : (is_wide_float(from) || is_float8(from)) && is_wide_float(to);
}

bool cast_elements(ElementType from, std::span<const std::byte> bytes, ElementType to,
                   std::span<std::byte> into) {
  return (is_integer(from) ? cast_integers : cast_floats)(from, bytes, to, into);
}

}  // namespace baton::detail
