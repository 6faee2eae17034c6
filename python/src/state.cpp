// The State of one save or one restore, and checkpoints.

#include <baton/checkpoint.hpp>
#include <baton/error.hpp>

#include <fmt/core.h>

#include <deque>

#include "array.hpp"
#include "bindings.hpp"
#include "checkpoint/snapshot/device.hpp"
#include "checkpoint/snapshot/snapshot.hpp"
#include "checkpoint/snapshot/warm_up.hpp"
#include "checkpoint/state/restore_ledger.hpp"
#include "checkpoint/state/state.hpp"
#include "checkpoint/storage/standalone.hpp"
#include "checkpoint/storage/stored_checkpoint.hpp"
#include "core/text.hpp"
#include "data/shards.hpp"

namespace baton::python {
namespace {

using detail::Binding;
using detail::Dimensions;
using detail::Sharing;

/// How ranks share an entry. A slice has its offset and a box its origin, and both the shape of the
/// whole array.
struct Placement {
  Sharing sharing{};
  std::int64_t offset = 0;
  Dimensions whole{};
  bool is_rank_zeros = false;
  Dimensions origin{};
};

/// Owns the arrays of its entries, which then need only a pointer and so allocate nothing.
struct StateWithArrays : State {
  std::deque<Array> arrays{};
  detail::Device device{};
};

void add_entry(State& state, std::string name, const Placement& placement, Binding binding,
               Dimensions shape) {
  const bool is_slice = placement.sharing == Sharing::sharded;
  binding.is_scalar = !is_slice && shape.empty() && detail::is_numeric(binding.type);
  binding.is_rank_zeros = placement.is_rank_zeros;
  detail::StateEntry entry{std::move(binding), placement.sharing, std::move(shape),
                           placement.offset, placement.origin};
  if (!entry.origin.empty()) entry.extents = entry.shape;
  if (is_slice) entry.shape = placement.whole;
  detail::StateAccess::add(state, std::move(name), std::move(entry));
}

void add_array(StateWithArrays& state, std::string name, const Placement& placement,
               nb::handle value, bool restores, const std::optional<std::string>& as_type) {
  const Array* array = nullptr;
  try {
    array = &state.arrays.emplace_back(value, restores ? Array::Use::write : Array::Use::read);
  } catch (const Refusal& refusal) {
    throw Refusal(fmt::format("cannot {} the state entry {}: it {}", restores ? "restore" : "save",
                              detail::quote(name), refusal.what()));
  }
  Binding binding{.type = as_type ? type_named(*as_type) : array->type(),
                  .is_read_only = !restores};
  if (array->is_contiguous()) {
    binding.memory = [bytes = detail::ByteView{array->bytes()}] { return bytes; };
  } else {
    binding.count = [array] { return array->count(); };
    binding.copy_out = [array](std::span<std::byte> to) { array->copy_out(to); };
    binding.copy_in = [array](std::span<const std::byte> from) { array->copy_in(from); };
  }
  add_entry(state, std::move(name), placement, std::move(binding), array->shape());
}

/// Fills or reads the NumPy array that it is given.
using Copy = std::function<nb::object(nb::any)>;

Binding bind_copy(std::string_view type_name, const Dimensions& shape, const Copy& copy,
                  bool restores) {
  const ElementType type = type_named(type_name);
  const auto lend = [copy, type, shape](std::span<const std::byte> bytes) {
    call_python([&] {
      const NumpyArray view = numpy_view(bytes.data(), type, shape, {});
      copy(nb::borrow<nb::any>(nb::cast(view, nb::rv_policy::reference)));
    });
  };
  Binding binding{.type = type, .is_read_only = !restores};
  binding.count = [count = detail::element_count(shape).value_or(-1)] { return count; };
  if (restores) {
    binding.copy_in = lend;
  } else {
    binding.copy_out = lend;
  }
  return binding;
}

void add_external(State& state, std::string name, const Placement& placement, std::string_view type,
                  const Dimensions& shape, const Copy& copy, bool restores) {
  add_entry(state, std::move(name), placement, bind_copy(type, shape, copy, restores), shape);
}

/// For a save. The State's device knows the array by its `number`.
void add_on_device(StateWithArrays& state, std::string name, const Placement& placement,
                   std::string_view type, const Dimensions& shape, const Copy& copy,
                   std::size_t number, bool is_fenced) {
  Binding binding = bind_copy(type, shape, copy, false);
  binding.device = &state.device;
  binding.number_on_device = number;
  binding.is_unfenced = !is_fenced;
  add_entry(state, std::move(name), placement, std::move(binding), shape);
}

void add_text(State& state, std::string name, const Placement& placement, std::string_view type,
              std::string variant, const nb::bytes& text) {
  Binding binding{.type = type_named(type), .is_read_only = true, .variant = std::move(variant)};
  binding.encode = [kept = std::string{text.c_str(), text.size()}] { return kept; };
  add_entry(state, std::move(name), placement, std::move(binding), {});
}

/// `check` is called before any entry changes, and raises if the text does not fit.
void add_text_target(State& state, std::string name, const Placement& placement,
                     std::string_view type, std::string variant,
                     const std::function<void(nb::bytes)>& check) {
  Binding binding{.type = type_named(type), .variant = std::move(variant)};
  binding.accepts = [check](const std::string& text) {
    call_python([&] { check(nb::bytes{text.data(), text.size()}); });
    return true;
  };
  binding.decode = [](const std::string& /*text*/) {};
  add_entry(state, std::move(name), placement, std::move(binding), {});
}

void set_variant(State& state, const std::string& name, const std::string& variant) {
  detail::StateAccess::set_variant(state, name, variant);
}

std::vector<std::string> restore_state(const Checkpoint& checkpoint, const State& state,
                                       bool strict, bool cast, detail::RestoreDepth depth) {
  return detail::CheckpointAccess::restore(checkpoint, state, {strict, cast}, depth);
}

auto stored_entries(const Checkpoint& checkpoint) {
  std::vector<std::tuple<std::string, std::string_view, Dimensions>> entries;
  for (const auto& [name, type, shape] : checkpoint.entries()) {
    entries.emplace_back(name, to_string(type), shape);
  }
  return entries;
}

detail::Summary summary_of(const Checkpoint& checkpoint) {
  const detail::StoredCheckpoint* const stored = detail::CheckpointAccess::stored(checkpoint);
  return stored != nullptr ? stored->summary() : detail::Summary{};
}

/// Their doubles end to end, if all the rows are lists of nothing but floats.
std::optional<nb::bytes> floats_in_lists(const nb::list& rows) {
  std::vector<double> all;
  for (const nb::handle row : rows) {
    if (!PyList_CheckExact(row.ptr())) return std::nullopt;
    for (const nb::handle item : nb::borrow<nb::list>(row)) {
      if (!PyFloat_CheckExact(item.ptr())) return std::nullopt;
      all.push_back(PyFloat_AsDouble(item.ptr()));
    }
  }
  return nb::bytes{all.data(), all.size() * sizeof(double)};
}

}  // namespace

void bind_state(nb::module_& module) {
  module.def("floats_in_lists", &floats_in_lists, "rows"_a);
  nb::enum_<Sharing>(module, "Sharing")
      .value("replicated", Sharing::replicated)
      .value("sharded", Sharing::sharded)
      .value("per_rank", Sharing::per_rank);
  nb::class_<Placement>(module, "Placement")
      .def(nb::init<Sharing, std::int64_t, Dimensions, bool, Dimensions>(), "sharing"_a, "offset"_a,
           "whole"_a, "is_rank_zeros"_a = false, "origin"_a = Dimensions{})
      .def_ro("sharing", &Placement::sharing);
  nb::class_<detail::DeclaredBytes>(module, "DeclaredBytes")
      .def(nb::init<>())
      .def("add",
           [](detail::DeclaredBytes& bytes, Sharing sharing, bool can_split, std::int64_t size) {
             detail::declare_array(bytes, sharing, can_split, size);
             detail::expect_state(bytes);
           });
  const nb::class_<State> base{module, "StateBase"};
  nb::class_<StateWithArrays, State>(module, "State")
      .def(nb::init<>())
      .def("add_array", &add_array, "name"_a, "placement"_a, "value"_a.none(), "restores"_a,
           "as_type"_a.none())
      .def("add_external", &add_external, "name"_a, "placement"_a, "dtype"_a, "shape"_a, "copy"_a,
           "restores"_a)
      .def_rw("device", &StateWithArrays::device)
      .def("add_on_device", &add_on_device, "name"_a, "placement"_a, "dtype"_a, "shape"_a, "copy"_a,
           "number"_a, "is_fenced"_a)
      .def("set_variant", &set_variant, "name"_a, "variant"_a)
      .def("add_text", &add_text, "name"_a, "placement"_a, "dtype"_a, "variant"_a, "text"_a)
      .def("add_text_target", &add_text_target, "name"_a, "placement"_a, "dtype"_a, "variant"_a,
           "check"_a);

  nb::enum_<detail::RestoreDepth>(module, "RestoreDepth")
      .value("check", detail::RestoreDepth::check)
      .value("fill", detail::RestoreDepth::fill)
      .value("whole", detail::RestoreDepth::whole);
  nb::class_<Checkpoint>(module, "Checkpoint")
      .def_static("open", &Checkpoint::open, WithoutGil{})
      .def_static("from_directory", &Checkpoint::from_directory, WithoutGil{})
      .def_static("write", &Checkpoint::write, WithoutGil{})
      .def("params", [](const Checkpoint& checkpoint) { return to_dict(checkpoint.params()); })
      .def("path", &Checkpoint::path)
      .def("iteration", &Checkpoint::iteration)
      .def("world_size", &Checkpoint::world_size)
      .def("metrics", [](const Checkpoint& checkpoint) { return to_dict(checkpoint.metrics()); })
      .def("has_positions",
           [](const Checkpoint& checkpoint) {
             const auto& positions = summary_of(checkpoint).positions;
             return positions.size() > positions.count(detail::kLoopPosition);
           })
      .def("has_files",
           [](const Checkpoint& checkpoint) { return summary_of(checkpoint).has_files; })
      .def("entries", &stored_entries, WithoutGil{})
      .def("restore", &restore_state, "state"_a, "strict"_a = true, "cast"_a = false,
           "depth"_a = detail::RestoreDepth::whole, WithoutGil{})
      .def("discard", &Checkpoint::discard)
      .def("expect",
           [](const Checkpoint& checkpoint, const std::vector<std::string>& entries) {
             if (const auto* stored = detail::CheckpointAccess::stored(checkpoint))
               detail::RestoreLedger::expect(stored->summary(), entries);
           })
      .def("as_directory", &Checkpoint::as_directory, WithoutGil{});
  module.def("write_standalone", &detail::write_standalone, "folder"_a, "state"_a, "iteration"_a,
             WithoutGil{});
}

}  // namespace baton::python
