// A batch's columns as Python's values.

#include <fmt/core.h>

#include <algorithm>

#include "array.hpp"
#include "core/text.hpp"
#include "data/access.hpp"

namespace baton::python {
namespace {

/// Makes the Python values of one column. Arrays are views, which keep the batch alive.
class ColumnConverter {
 public:
  ColumnConverter(const detail::Column& column, const detail::Values& values, nb::handle batch)
      : column_(column), values_(values), batch_(batch) {}

  /// An array of numbers, or else a list.
  nb::object range(std::size_t level, std::int64_t begin, std::int64_t end) const {
    if (level == values_.levels.size()) return array(begin, end);
    nb::list all;
    const detail::Values::Level& lists = values_.levels[level];
    const std::int64_t* const starts = lists.starts.data();
    for (std::int64_t list = begin; list < end; ++list) {
      if (lists.is_null(list)) {
        all.append(nb::none());
      } else if (level == column_.list_depth) {
        all.append(string(values_.items_of(list)));
      } else {
        all.append(range(level + 1, starts[list], starts[list + 1]));
      }
    }
    return all;
  }

 private:
  [[nodiscard]] nb::object string(std::span<const std::byte> bytes) const {
    if (column_.kind == detail::Column::Kind::bytes) return nb::bytes{bytes.data(), bytes.size()};
    // JSON can spell half of a surrogate pair, which Python's json module lets through too.
    PyObject* const text = PyUnicode_DecodeUTF8(reinterpret_cast<const char*>(bytes.data()),
                                                std::ssize(bytes), "surrogatepass");
    if (text == nullptr) {
      PyErr_Clear();
      throw Error(fmt::format(
          "the column {} has text that is not UTF-8. Mend the file, or save the column as bytes.",
          detail::quote(column_.name)));
    }
    return nb::steal(text);
  }

  nb::object array(std::int64_t begin, std::int64_t end) const {
    const auto width = static_cast<std::int64_t>(values_.item_bytes);
    if (!items_.is_valid()) {
      detail::Dimensions shape = column_.sample_shape;
      shape.insert(shape.begin(), std::ssize(values_.bytes) / width);
      items_ = nb::cast(numpy_view(values_.bytes.data(), column_.type, shape, batch_));
      // A missing time has the value that NumPy shows as NaT.
      if (!column_.time_type.empty()) items_ = items_.attr("view")(column_.time_type);
    }
    nb::object part = items_[nb::slice(begin, end)];
    const auto nulls = values_.nulls_in(std::span{values_.bytes}.subspan(
        static_cast<std::size_t>(begin * width), static_cast<std::size_t>((end - begin) * width)));
    if (nulls.empty() || !column_.time_type.empty()) return part;
    const nb::object mask = nb::module_::import_("numpy").attr("zeros")(part.attr("size"), "bool");
    for (const std::int64_t null : nulls)
      mask[nb::int_((null - (begin * width)) / detail::size_of(column_.type))] = true;
    return nb::module_::import_("numpy.ma")
        .attr("MaskedArray")(part, mask.attr("reshape")(part.attr("shape")));
  }

  const detail::Column& column_;
  const detail::Values& values_;
  nb::handle batch_;
  mutable nb::object items_;  ///< All of them, of which slices are cheaper than new arrays.
};

}  // namespace

nb::any column_of(nb::pointer_and_handle<Batch> batch, std::string_view name) {
  using detail::DataAccess;
  const detail::Column& column = DataAccess::column(*batch.p, name);
  const detail::Values* const values =
      without_gil([&] { return &DataAccess::values(*batch.p, column); });
  const std::int64_t first = DataAccess::first(*batch.p);
  return nb::borrow<nb::any>(
      ColumnConverter{column, *values, batch.h}.range(0, first, first + batch.p->size()));
}

}  // namespace baton::python
