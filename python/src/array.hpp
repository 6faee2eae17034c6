#pragma once

#include <nanobind/ndarray.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "bindings.hpp"
#include "core/element.hpp"

namespace baton::python {

/// The memory of a NumPy array or of anything with DLPack, which this keeps alive. Only the
/// constructor needs the GIL.
class Array {
 public:
  enum class Use : std::uint8_t { read, write };

  /// Throws Refusal, with a sentence that lacks its subject, unless `value` is an array in the
  /// host's memory, of a type that Baton has, and fit for that use.
  Array(nb::handle value, Use use);

  [[nodiscard]] ElementType type() const { return type_; }
  [[nodiscard]] detail::Dimensions shape() const;
  [[nodiscard]] std::int64_t count() const { return static_cast<std::int64_t>(array_.size()); }
  [[nodiscard]] std::size_t byte_count() const { return array_.nbytes(); }

  /// Whether the elements lie end to end, row by row. Only then are `bytes` the whole array.
  [[nodiscard]] bool is_contiguous() const;
  [[nodiscard]] std::span<std::byte> bytes() const;

  /// For any strides. The spans hold the elements row by row.
  void copy_out(std::span<std::byte> to) const;
  void copy_in(std::span<const std::byte> from) const;

 private:
  template <typename Copy>
  void for_each_run(const Copy& copy) const;

  nb::ndarray<nb::ro> array_;
  ElementType type_{};
};

/// As the constructor, with `subject` before the sentence of its Refusal.
Array array_for(const std::string& subject, nb::handle value, Array::Use use);

/// A NumPy array over memory that `owner` keeps alive. bfloat16, which NumPy lacks, becomes uint16.
nb::object numpy_view(const void* data, ElementType type, const detail::Dimensions& shape,
                      nb::handle owner);

/// Throws Refusal for a name that is no type's.
ElementType type_named(std::string_view name);

}  // namespace baton::python
