#include "formats/arrow_column.hpp"

#include <baton/error.hpp>

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <span>

#include "core/text.hpp"

namespace baton::detail {
namespace {

template <typename T>
T element_at(const void* buffer, std::int64_t index) {
  T value{};
  std::memcpy(&value, static_cast<const T*>(buffer) + index, sizeof value);
  return value;
}

bool bit_at(const void* buffer, std::int64_t index) {
  return ((element_at<std::uint8_t>(buffer, index / 8) >> (index % 8)) & 1U) != 0;
}

__int128_t integer_at(const void* buffer, std::int64_t index, std::int64_t width,
                      bool is_signed = true) {
  switch (width) {
    case 1:
      return is_signed ? element_at<std::int8_t>(buffer, index)
                       : element_at<std::uint8_t>(buffer, index);
    case 2:
      return is_signed ? element_at<std::int16_t>(buffer, index)
                       : element_at<std::uint16_t>(buffer, index);
    case 4:
      return is_signed ? std::int64_t{element_at<std::int32_t>(buffer, index)}
                       : element_at<std::uint32_t>(buffer, index);
    case 8:
      return element_at<std::int64_t>(buffer, index);
    default:
      return element_at<__int128_t>(buffer, index);
  }
}

__int128_t integer_at(const ArrowType& type, const ArrowArray& array, std::int64_t index) {
  return integer_at(
      array.buffers[1], index, type.width,
      type.layout == ArrowType::Layout::decimal || to_string(type.type).starts_with("int"));
}

std::int64_t offset_at(const ArrowType& type, const ArrowArray& array, std::int64_t index) {
  return static_cast<std::int64_t>(
      integer_at(array.buffers[1], index, type.type == ElementType::int32 ? 4 : 8));
}

std::string_view string_at(const ArrowType& type, const ArrowArray& array, std::int64_t index) {
  const auto in_buffer = [&](std::int64_t buffer, std::int64_t begin, std::int64_t size) {
    return std::string_view{static_cast<const char*>(array.buffers[buffer]) + begin,
                            static_cast<std::size_t>(size)};
  };
  if (type.layout == ArrowType::Layout::fixed_string)
    return in_buffer(1, index * type.width, type.width);
  if (type.layout == ArrowType::Layout::string) {
    const std::int64_t begin = offset_at(type, array, index);
    return in_buffer(2, begin, offset_at(type, array, index + 1) - begin);
  }
  // A view has four words: the size, and then the string itself, or its start, buffer and offset.
  const auto word = [&](int number) {
    return element_at<std::int32_t>(array.buffers[1], (4 * index) + number);
  };
  return word(0) <= 12 ? in_buffer(1, (16 * index) + 4, word(0))
                       : in_buffer(2 + word(2), word(3), word(0));
}

template <typename T>
void add_number(T number, Values& into) {
  const auto bytes = std::as_bytes(std::span{&number, 1});
  into.bytes.insert(into.bytes.end(), bytes.begin(), bytes.end());
}

void check_has_type(const ArrowBatch& batch, const ArrowField& field, bool is_only_field) {
  for (ArrowField stored : fields_of(batch.schema)) {
    if (is_only_field) stored.path = field.path;
    const auto [own_rest, other_rest] = std::ranges::mismatch(stored.path, field.path);
    if (own_rest != stored.path.end() && other_rest != field.path.end()) continue;
    // A struct that is always null has no fields.
    if (stored.is_untyped && own_rest == stored.path.end()) stored.path = field.path;
    ArrowField widened = field;
    if (!widen(widened, stored) || !widened.why_unreadable.empty() ||
        widened.column.describe_type() != field.column.describe_type() ||
        widened.is_untyped != field.is_untyped) {
      throw Error(fmt::format("its column {} holds {} here, and {} elsewhere",
                              quote(stored.column.name), stored.column.describe_type(),
                              field.column.describe_type()));
    }
  }
}

}  // namespace

ArrowColumn::ArrowColumn(const ArrowBatch& batch, const ArrowField& field, bool is_only_field)
    : column_(&field.column) {
  using Layout = ArrowType::Layout;
  check_has_type(batch, field, is_only_field);
  const ArrowSchema* schema = &batch.schema;
  const ArrowArray* array = &batch.array;
  auto name = field.path.begin();
  for (std::size_t level = 0;;) {
    const Step step = steps_.emplace_back(
        Step{ArrowType{schema->format}, array, schema->dictionary != nullptr, level});
    if (step.is_dictionary) {
      schema = schema->dictionary;
      array = array->dictionary;
      continue;
    }
    std::int64_t child = 0;
    if (step.type.layout == Layout::structure && !is_only_field) {
      while (child < schema->n_children &&
             (name == field.path.end() || schema->children[child]->name != *name))
        ++child;
      if (child < schema->n_children) ++name;
    } else if (step.type.layout == Layout::list || step.type.layout == Layout::fixed_list) {
      level = std::min(level + 1, column_->list_depth);
    }
    if (child == schema->n_children) break;
    schema = schema->children[child];
    array = array->children[child];
  }
  if (steps_.back().type.layout == Layout::structure) steps_.back().type = ArrowType{"n"};

  std::int64_t numbers = element_count(column_->sample_shape).value_or(1);
  for (Step& step : steps_) {
    step.numbers = numbers;
    if (step.type.layout == Layout::fixed_list && step.level == column_->list_depth)
      numbers /= step.type.width;
  }
  plain_rows_ = find_plain_rows();
}

const std::byte* ArrowColumn::find_plain_rows() const {
  const Step& last = steps_.back();
  if (!column_->is_array() || last.type.layout != ArrowType::Layout::number ||
      last.type.type != column_->type)
    return nullptr;
  std::int64_t first = 0;
  for (const Step& step : steps_) {
    if (step.is_dictionary || step.array->null_count != 0) return nullptr;
    first += step.array->offset * step.numbers;
  }
  return static_cast<const std::byte*>(last.array->buffers[1]) + (first * last.type.width);
}

void ArrowColumn::copy(std::size_t step, std::int64_t begin, std::int64_t end, Values& into) const {
  const auto& [type, array, is_dictionary, level, numbers] = steps_[step];
  const bool is_untyped = type.layout == ArrowType::Layout::null;
  const void* const validity = is_untyped || array->null_count == 0 ? nullptr : array->buffers[0];
  begin += array->offset;
  end += array->offset;
  if (type.layout == ArrowType::Layout::number && !is_dictionary && type.type == column_->type &&
      validity == nullptr) {
    const auto* const first = static_cast<const std::byte*>(array->buffers[1]);
    into.bytes.insert(into.bytes.end(), first + (begin * type.width), first + (end * type.width));
    return;
  }
  for (std::int64_t at = begin; at < end; ++at) {
    if (!is_untyped && (validity == nullptr || bit_at(validity, at))) {
      copy_element(step, at, into);
    } else if (level < into.levels.size()) {
      into.levels[level].add_null();
    } else {
      into.add_nulls(column_->type, numbers);
    }
  }
}

void ArrowColumn::copy_element(std::size_t step, std::int64_t at, Values& into) const {
  using Layout = ArrowType::Layout;
  const auto& [type, array, is_dictionary, level, numbers] = steps_[step];
  if (is_dictionary) {
    const auto index = static_cast<std::int64_t>(integer_at(type, *array, at));
    copy(step + 1, index, index + 1, into);
  } else if (type.layout == Layout::structure) {
    copy(step + 1, at, at + 1, into);
  } else if (type.layout == Layout::list || type.layout == Layout::fixed_list) {
    const bool is_fixed = type.layout == Layout::fixed_list;
    const std::int64_t begin = is_fixed ? at * type.width : offset_at(type, *array, at);
    const std::int64_t end = is_fixed ? begin + type.width : offset_at(type, *array, at + 1);
    if (level < column_->list_depth) into.levels[level].add(end - begin);
    copy(step + 1, begin, end, into);
  } else if (column_->is_string()) {
    into.add_string(string_at(type, *array, at));
  } else if (type.layout == Layout::bit) {
    add_number(bit_at(array->buffers[1], at), into);
  } else if (type.layout == Layout::number && type.type == column_->type) {
    const auto* const number = static_cast<const std::byte*>(array->buffers[1]) + (at * type.width);
    into.bytes.insert(into.bytes.end(), number, number + type.width);
  } else {
    convert(steps_[step], at, into);
  }
}

void ArrowColumn::convert(const Step& step, std::int64_t at, Values& into) const {
  if (step.type.type == ElementType::float32) {
    add_number(double{element_at<float>(step.array->buffers[1], at)}, into);
    return;
  }
  const __int128_t whole = integer_at(step.type, *step.array, at);
  const auto real = static_cast<double>(whole);
  if (step.type.scale > 0) {
    // A division would round twice.
    const std::string digits = fmt::format("{}e-{}", whole, step.type.scale);
    double nearest = 0;
    std::from_chars(digits.data(), digits.data() + digits.size(), nearest);
    add_number(nearest, into);
  } else if (column_->type == ElementType::float64 && static_cast<__int128_t>(real) == whole) {
    add_number(real, into);
  } else if (column_->type == ElementType::int64 && static_cast<std::int64_t>(whole) == whole) {
    add_number(static_cast<std::int64_t>(whole), into);
  } else {
    throw Error(fmt::format("its column {} has the number {}, which would lose digits as {}",
                            quote(column_->name), whole, to_string(column_->type)));
  }
}

}  // namespace baton::detail
