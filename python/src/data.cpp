// Datasets, shards and batches.

#include <baton/error.hpp>
#include <baton/session.hpp>

#include <fmt/core.h>

#include <optional>

#include "array.hpp"
#include "core/text.hpp"
#include "data/access.hpp"
#include "data/shard.hpp"

namespace baton::python {
namespace {

using detail::Column;
using detail::DataAccess;

/// A value that is valid only while `train` runs. Python can keep it longer, so each use checks.
template <typename T>
struct DuringTrain {
  T value;
  std::weak_ptr<void> train;

  T& get() {
    if (train.expired()) throw Error("a dataset's shard was used after its train had ended");
    return value;
  }
};

struct Loop {
  BatchStream stream;
  std::optional<BatchStream::Iterator> at{};
};

using HeldShard = DuringTrain<DatasetShard*>;
using HeldLoop = DuringTrain<Loop>;

Dataset dataset_in_memory(nb::handle value) {
  const auto array =
      std::make_shared<const Array>(array_for("the data of a dataset", value, Array::Use::read));
  const detail::Dimensions shape = array->shape();
  if (shape.empty() || !array->is_contiguous()) {
    throw Refusal(
        "the data of a dataset must be a contiguous array whose first axis counts the samples. "
        "numpy.ascontiguousarray makes one.");
  }
  return DataAccess::in_memory({array, array->bytes().data()}, array->count(), array->type(),
                               detail::Dimensions{shape.begin() + 1, shape.end()});
}

void bind_dataset(nb::module_& module) {
  using Files = std::vector<std::filesystem::path>;
  using MaybeCount = std::optional<std::int64_t>;
  nb::class_<Dataset>(module, "Dataset")
      .def_static("range", [](std::int64_t size) { return Dataset::range(size); })
      .def_static(
          "open",
          [](const Files& files, std::vector<std::string> columns, std::string_view delimiter,
             std::string_view mark, MaybeCount header_line) {
            if (delimiter.size() > 1 || mark.size() > 1) {
              throw Refusal("a delimiter or a decimal mark must be one ASCII character");
            }
            const auto first = [](std::string_view text) { return text.empty() ? '\0' : text[0]; };
            return Dataset::open(files,
                                 {std::move(columns), first(delimiter), first(mark), header_line});
          },
          "files"_a, "columns"_a, "delimiter"_a, "decimal_mark"_a, "header_line"_a.none())
      .def_static(
          "tokens",
          [](const Files& files, std::string_view type, std::int64_t length, MaybeCount stride,
             std::int64_t header_bytes) {
            return Dataset::tokens(
                files, {type.empty() ? std::nullopt : std::optional{type_named(type)}, length,
                        stride, header_bytes});
          },
          "files"_a, "dtype"_a, "length"_a, "stride"_a.none(), "header_bytes"_a)
      .def_static("from_array", &dataset_in_memory)
      .def_static("zip", &Dataset::zip)
      .def_static("mix", &Dataset::mix)
      .def(
          "slice",
          [](const Dataset& whole, std::int64_t begin, MaybeCount end) {
            return whole.slice(begin, end);
          },
          "begin"_a, "end"_a.none());
}

NumpyArray index_array(std::vector<std::int64_t> indices) {
  using Indices = std::vector<std::int64_t>;
  auto* const owned = new Indices{std::move(indices)};
  const nb::capsule owner{owned, [](void* held) noexcept { delete static_cast<Indices*>(held); }};
  return numpy_view(owned->data(), ElementType::int64, {std::ssize(*owned)}, owner);
}

std::pair<int, int> pair_of(detail::Replica replica) { return {replica.number, replica.count}; }

template <typename Wanted>
std::vector<std::string> names_of(const Batch& batch, const Wanted& is_wanted) {
  std::vector<std::string> names;
  for (const Column& column : DataAccess::dataset(batch).table->columns()) {
    if (is_wanted(column)) names.push_back(column.name);
  }
  return names;
}

/// Throws Refusal unless the column holds numbers, or lists of them.
std::string_view number_type(const Batch& batch, std::string_view name) {
  const Column& column = DataAccess::column(batch, name);
  if (column.kind == Column::Kind::number) return to_string(column.type);
  throw Refusal(fmt::format(
      "column {} of dataset {} holds {}, not numbers. {}", detail::quote(name),
      detail::quote(DataAccess::dataset(batch).name), column.describe_type(),
      column.why_not_numbers.empty() ? "Take it with batch.column, and convert it."
                                     : column.why_not_numbers + " Or name the columns to take."));
}

/// With those that were meant to be, so that `number_type` refuses them.
std::vector<std::string> numeric_columns(const Batch& batch) {
  return names_of(batch, [](const Column& column) {
    return (column.kind == Column::Kind::number && column.is_array()) ||
           !column.why_not_numbers.empty();
  });
}

void bind_batch(nb::module_& module) {
  nb::class_<Batch>(module, "Batch")
      .def("epoch", &Batch::epoch)
      .def("step", &Batch::step)
      .def("ends_epoch", &Batch::ends_epoch)
      .def("size", &Batch::size)
      .def("global_size", &Batch::global_size)
      .def("micro_index", &Batch::micro_index)
      .def("replica", [](const Batch& batch) { return pair_of(DataAccess::replica(batch)); })
      .def("finish", &Batch::finish)
      .def("micro_batches", &Batch::micro_batches)
      // A copy: the program may change it, and the batch reads its columns by these indices.
      .def("indices",
           [](const Batch& batch) {
             return index_array({batch.indices().begin(), batch.indices().end()});
           })
      .def("column", &column_of)
      .def("sources", [](const Batch& batch) { return index_array(batch.sources()); })
      .def("columns",
           [](const Batch& batch) { return names_of(batch, [](const Column&) { return true; }); })
      .def("numeric_columns", &numeric_columns)
      .def("number_type", &number_type);
}

std::optional<Batch> next_batch(HeldLoop& held) {
  Loop& loop = held.get();
  if (!loop.at) loop.at = loop.stream.begin();
  if (*loop.at == BatchStream::end()) return std::nullopt;
  Batch batch = **loop.at;
  ++*loop.at;
  return batch;
}

const detail::Cursor& cursor_of(HeldLoop& held) { return DataAccess::cursor(held.get().stream); }

void bind_shard(nb::module_& module) {
  using MaybeCount = std::optional<std::int64_t>;
  nb::class_<HeldLoop>(module, "BatchStream")
      .def("next", &next_batch)
      .def("steps_per_epoch", [](HeldLoop& held) { return held.get().stream.steps_per_epoch(); })
      .def("replica", [](HeldLoop& held) { return pair_of(cursor_of(held).replica()); })
      .def("seed", [](HeldLoop& held) { return cursor_of(held).shard().seed(); })
      .def("dataset_size", [](HeldLoop& held) { return cursor_of(held).shard().size(); })
      .def("next_step", [](HeldLoop& held) { return cursor_of(held).next_step(); })
      .def("steps_left",
           [](HeldLoop& held) {
             // A loader that finds nothing left never asks for a batch.
             if (cursor_of(held).steps_left() == 0) DataAccess::cursor(held.get().stream).start();
             return cursor_of(held).steps_left();
           })
      .def("indices_ahead", [](HeldLoop& held, std::int64_t ahead) {
        return index_array(cursor_of(held).indices_ahead(ahead));
      });
  nb::class_<HeldShard>(module, "DatasetShard")
      .def(
          "batches",
          [](HeldShard& held, std::int64_t global_size, MaybeCount epochs, MaybeCount steps,
             bool shuffle, bool drop_last, std::int64_t micro_size, std::int64_t block_size,
             bool may_change_order, MaybeCount replica, MaybeCount replicas,
             MaybeCount shuffle_memory) {
            return HeldLoop{{held.get()->batches({global_size, epochs, steps, shuffle, drop_last,
                                                  micro_size, block_size, may_change_order, replica,
                                                  replicas, shuffle_memory})},
                            held.train};
          },
          "global_size"_a, "epochs"_a.none(), "steps"_a.none(), "shuffle"_a, "drop_last"_a,
          "micro_size"_a, "block_size"_a, "may_change_order"_a, "replica"_a.none(),
          "replicas"_a.none(), "shuffle_memory"_a.none())
      .def(
          "scan",
          [](HeldShard& held, std::int64_t global_size, MaybeCount replica, MaybeCount replicas) {
            return HeldLoop{{held.get()->scan(global_size, {replica, replicas})}, held.train};
          },
          "global_size"_a, "replica"_a.none(), "replicas"_a.none())
      .def("dataset_size", [](HeldShard& held) { return held.get()->dataset_size(); })
      .def("sample_shape",
           [](HeldShard& held, std::string_view name) { return held.get()->sample_shape(name); });
  module.def("get_dataset_shard", [](std::string_view name) -> std::optional<HeldShard> {
    DatasetShard* const shard = session::get_dataset_shard(name);
    if (shard == nullptr) return std::nullopt;
    return HeldShard{shard, running_train()};
  });
}

}  // namespace

void bind_data(nb::module_& module) {
  use_pyarrow();
  bind_dataset(module);
  bind_batch(module);
  bind_shard(module);
}

}  // namespace baton::python
