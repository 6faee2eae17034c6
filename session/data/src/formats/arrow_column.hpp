#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "formats/arrow_fields.hpp"

namespace baton::detail {

/// One field of a decoded record batch, whose rows it copies out. It never changes.
class ArrowColumn {
 public:
  /// Where the batch lacks the field, its values are null. If it `is_only_field`, names do not
  /// matter. Throws Error if the batch has it in a type that does not widen to that of `field`,
  /// which must outlive this.
  ArrowColumn(const ArrowBatch& batch, const ArrowField& field, bool is_only_field);

  /// Throws Error for a number that the field's type cannot hold.
  void copy_row(std::int64_t row, Values& into) const { copy(0, row, row + 1, into); }

  /// If the rows lie end to end, with no null and nothing to convert: the first. Otherwise null.
  [[nodiscard]] const std::byte* plain_rows() const { return plain_rows_; }

 private:
  /// An array on the way down to the field's values.
  struct Step {
    ArrowType type;
    const ArrowArray* array;
    bool is_dictionary;        ///< It then holds indices into the next.
    std::size_t level;         ///< Of `Values`. The numbers are past the last.
    std::int64_t numbers = 1;  ///< There, those in each element.
  };

  [[nodiscard]] const std::byte* find_plain_rows() const;
  void copy(std::size_t step, std::int64_t begin, std::int64_t end, Values& into) const;
  /// `at` includes the array's own offset.
  void copy_element(std::size_t step, std::int64_t at, Values& into) const;
  void convert(const Step& step, std::int64_t at, Values& into) const;

  const Column* column_;
  std::vector<Step> steps_;
  const std::byte* plain_rows_ = nullptr;
};

}  // namespace baton::detail
