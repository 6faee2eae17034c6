#pragma once

// How State reaches each kind of value. Nothing here is public.

#include <baton/element.hpp>

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <locale>
#include <ranges>
#include <span>
#include <sstream>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace baton::detail {

struct Device;

/// A value with its C++ type erased. One of three groups of functions is set.
struct Binding {
  ElementType type{};
  bool is_scalar = false;
  bool is_read_only = false;
  bool is_rank_zeros =
      false;  ///< Ranks rightly differ in this replicated value, and rank 0's counts.
  bool is_unfenced = false;     ///< It may change before a fence's `wait`, however large it is.
  bool may_be_missing = false;  ///< From a checkpoint, which then leaves it as it is.
  /// Tells apart C++ types that share `type`, such as two random engines. An array's is a note for
  /// exports, which a restore ignores.
  std::string variant{};

  // Memory that Baton reads and writes in place.
  std::function<std::span<const std::byte>()> memory{};

  // Memory behind callbacks.
  std::function<std::int64_t()> count{};
  std::function<void(std::span<std::byte>)> copy_out{};
  std::function<void(std::span<const std::byte>)> copy_in{};
  /// Set besides `copy_out` if this can copy any run of the elements. It outlives the binding.
  const Device* device = nullptr;
  std::size_t number_on_device = 0;

  /// Set for either kind of memory if it can grow.
  std::function<void(std::size_t)> resize{};

  // A value that is stored as text. `accepts` tries the text and changes nothing.
  std::function<std::string()> encode{};
  std::function<bool(const std::string&)> accepts{};
  std::function<void(const std::string&)> decode{};
};

enum class Sharing : std::uint8_t { replicated, sharded, per_rank };

struct StateEntry {
  Binding binding{};
  Sharing sharing{};
  std::vector<std::int64_t> shape{};   ///< As declared, so it may be empty for an array.
  std::int64_t offset = 0;             ///< Of a slice.
  std::vector<std::int64_t> origin{};  ///< With `extents`, of a box.
  std::vector<std::int64_t> extents{};
};

/// The size of a State's arrays, by who copies them at a save.
struct DeclaredBytes {
  std::int64_t own = 0;
  std::int64_t splittable = 0;
  std::int64_t rank_zero = 0;
};

/// A learning rate after a resume. If the program now gives another than it did `before`, the
/// `stored` one follows, and keeps what schedules have made of it.
inline double resumed_rate(double stored, double before, double now) {
  if (now == before) return stored;
  return stored == before || stored == 0 || before == 0 ? now : stored * (now / before);
}

template <typename T>
struct External {
  std::int64_t count = 0;
  std::function<void(std::span<T>)> copy_out;
  std::function<void(std::span<const T>)> copy_in;
};

template <typename T>
inline constexpr bool is_external = false;
template <typename T>
inline constexpr bool is_external<External<T>> = true;

template <typename T>
concept ElementArray = std::ranges::contiguous_range<T> && std::ranges::sized_range<T> &&
                       Element<std::ranges::range_value_t<T>>;

template <typename T>
concept RandomEngine = requires(T engine) {
  engine.discard(1);
  engine.seed();
  typename T::result_type;
};

template <typename T>
concept RandomDistribution = requires(T distribution) {
  distribution.reset();
  distribution.param();
  typename T::result_type;
};

/// Defined by <baton/serialization.hpp>. If the compiler finds it incomplete, the value is of no
/// kind that State knows without that header.
template <typename T>
struct NeedsSerializationHeader;

/// A temporary would dangle, unless it is only a view of memory that lives elsewhere.
template <typename T>
concept Bindable = std::is_lvalue_reference_v<T> || is_external<std::remove_cvref_t<T>> ||
                   (ElementArray<T> && std::ranges::borrowed_range<T>);

template <typename T, std::size_t Extent>
Binding bind_span(std::span<T, Extent> values) {
  return {.type = element_type_of<std::remove_const_t<T>>,
          .is_read_only = std::is_const_v<T>,
          .memory = [values] { return std::span<const std::byte>{std::as_bytes(values)}; }};
}

template <typename Container>
Binding bind_container(Container& values) {
  Binding binding = bind_span(std::span{values});
  binding.memory = [&values] {
    return std::span<const std::byte>{std::as_bytes(std::span{values})};
  };
  if constexpr (requires { values.resize(1); }) {
    binding.resize = [&values](std::size_t count) { values.resize(count); };
  }
  return binding;
}

template <typename T>
Binding bind_external(const External<T>& values) {
  Binding binding{.type = element_type_of<T>, .is_read_only = !values.copy_in};
  binding.count = [count = values.count] { return count; };
  if (values.copy_out) {
    binding.copy_out = [copy = values.copy_out](std::span<std::byte> to) {
      copy({reinterpret_cast<T*>(to.data()), to.size() / sizeof(T)});
    };
  }
  if (values.copy_in) {
    binding.copy_in = [copy = values.copy_in](std::span<const std::byte> from) {
      copy({reinterpret_cast<const T*>(from.data()), from.size() / sizeof(T)});
    };
  }
  return binding;
}

template <typename Flags>
Binding bind_flags(Flags& flags) {
  Binding binding{.type = ElementType::boolean, .is_read_only = std::is_const_v<Flags>};
  binding.count = [&flags] { return std::ssize(flags); };
  binding.copy_out = [&flags](std::span<std::byte> to) {
    for (std::size_t i = 0; i < to.size(); ++i) to[i] = flags[i] ? std::byte{1} : std::byte{0};
  };
  if constexpr (!std::is_const_v<Flags>) {
    binding.resize = [&flags](std::size_t count) { flags.resize(count); };
    binding.copy_in = [&flags](std::span<const std::byte> from) {
      for (std::size_t i = 0; i < from.size(); ++i) flags[i] = from[i] != std::byte{0};
    };
  }
  return binding;
}

template <typename Text>
Binding bind_string(Text& text) {
  Binding binding{.type = ElementType::string, .is_read_only = std::is_const_v<Text>};
  binding.encode = [&text] { return text; };
  if constexpr (!std::is_const_v<Text>) {
    binding.accepts = [](const std::string&) { return true; };
    binding.decode = [&text](const std::string& stored) { text = stored; };
  }
  return binding;
}

/// Through the stream operators, whose text the standard requires to restore the same sequence.
template <typename Random>
Binding bind_random(Random& random, ElementType type, std::string variant) {
  Binding binding{.type = type, .is_read_only = std::is_const_v<Random>};
  binding.variant = std::move(variant);
  binding.encode = [&random] {
    std::ostringstream out;
    out.imbue(std::locale::classic());
    out << random;
    return out.str();
  };
  if constexpr (!std::is_const_v<Random>) {
    // A text fits if it is all used. It need not be written back the same: a discrete or piecewise
    // distribution normalizes its weights again as it reads them.
    const auto read = [](const std::string& text, Random& value) {
      std::istringstream in{text};
      in.imbue(std::locale::classic());
      return (in >> value) && (in >> std::ws).eof();
    };
    binding.accepts = [&random, read](const std::string& text) {
      Random trial = random;
      return read(text, trial);
    };
    binding.decode = [&random, read](const std::string& text) { read(text, random); };
  }
  return binding;
}

template <typename T>
Binding bind(T&& value) {
  using Plain = std::remove_cvref_t<T>;
  if constexpr (Element<Plain>) {
    Binding binding = bind_span(std::span{&value, 1});
    binding.is_scalar = true;
    return binding;
  } else if constexpr (std::is_same_v<Plain, std::string>) {
    return bind_string(value);
  } else if constexpr (std::is_same_v<Plain, std::vector<bool>>) {
    return bind_flags(value);
  } else if constexpr (is_external<Plain>) {
    return bind_external(value);
  } else if constexpr (ElementArray<Plain> && std::ranges::borrowed_range<Plain>) {
    return bind_span(std::span{value});
  } else if constexpr (ElementArray<Plain>) {
    return bind_container(value);
  } else if constexpr (RandomEngine<Plain>) {
    // An engine's default sequence identifies it on every platform. It takes two far-apart values,
    // since an adaptor starts out like the engine that it wraps.
    Plain fresh{};  // NOLINT(cert-msc32-c,cert-msc51-cpp)
    std::string variant = std::to_string(fresh());
    fresh.discard(100);
    variant += "," + std::to_string(fresh());
    return bind_random(value, ElementType::random_engine, std::move(variant));
  } else if constexpr (RandomDistribution<Plain>) {
    return bind_random(value, ElementType::random_distribution,
                       std::string{to_string(element_type_of<typename Plain::result_type>)});
  } else {
    return NeedsSerializationHeader<std::remove_reference_t<T>>::bind(value);
  }
}

}  // namespace baton::detail
