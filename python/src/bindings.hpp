#pragma once

// baton._core, the private module under the package. It passes plain values, which the Python files
// wrap in the public types. A call that can block releases the GIL. The build generates _core.pyi
// from these signatures, and mypy checks the package against it, so keep their types exact.

#include <baton/dataset_shard.hpp>
#include <baton/error.hpp>
#include <baton/metrics.hpp>
#include <baton/result.hpp>
#include <baton/tracker.hpp>

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>
#include <nanobind/typing.h>

#include <memory>
#include <string_view>
#include <vector>

namespace baton::python {

namespace nb = nanobind;
using nb::literals::operator""_a;  // NOLINT(misc-unused-using-decls): the sources use it.

using Dict = nb::typed<nb::dict, nb::str, nb::any>;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

template <typename Work>
decltype(auto) without_gil(const Work& work) {
  const nb::gil_scoped_release released;
  return work();
}

/// Bytes that are not UTF-8, as a path may have, become U+FFFD.
nb::object to_text(std::string_view text);

/// The exception class of that name in baton/_errors.py.
nb::object exception_type(const char* name);

/// Takes the GIL, runs Python code, and turns what that raises into a Refusal or an Error.
template <typename Call>
auto call_python(const Call& call) {
  const nb::gil_scoped_acquire gil;
  try {
    return call();
  } catch (const nb::python_error& error) {
    if (error.matches(exception_type("Refusal"))) {
      throw Refusal(nb::str(error.value()).c_str());
    }
    throw Error(error.what());
  }
}

/// A token that expires when the running `train` returns. Already expired if none is running.
std::weak_ptr<void> running_train();

/// Unwraps a list of _core.Tracker.
std::vector<std::shared_ptr<Tracker>> trackers_from(nb::handle list);

/// Has pyarrow decode Parquet, Arrow and JSON Lines.
void use_pyarrow();
/// As `baton.Batch.column`.
nb::any column_of(nb::pointer_and_handle<Batch> batch, std::string_view name);

void bind_metrics(nb::module_& module);
void bind_device(nb::module_& module);
void bind_state(nb::module_& module);
void bind_stored_values(nb::module_& module);
void bind_data(nb::module_& module);
void bind_session(nb::module_& module);
void bind_places(nb::module_& module);
void bind_history(nb::module_& module);
void bind_trainers(nb::module_& module);
void bind_trackers(nb::module_& module);
void bind_fit(nb::module_& module);
void bind_follow(nb::module_& module);
void bind_exit_code(nb::module_& module);

/// Mappings and lists inside it flatten, and None is left out. Throws Refusal, naming the key, for
/// a value that is no number, boolean, text or path.
Metrics to_metrics(nb::handle mapping);
Dict to_dict(const Metrics& metrics);

/// What the constructor of baton.Result takes.
inline Dict fields_of(const Result& result) {
  Dict fields;
  fields["status"] = to_string(result.status);
  fields["error"] = to_text(result.error);
  fields["metrics"] = to_dict(result.metrics);
  fields["latest_checkpoint"] = result.latest_checkpoint;
  fields["best_checkpoint"] = result.best_checkpoint;
  fields["best_checkpoints"] = result.best_checkpoints;
  fields["trial_dir"] = result.trial_dir;
  fields["earliest_good_checkpoint"] = result.earliest_good_checkpoint;
  fields["best_model"] = result.best_model;
  return fields;
}

}  // namespace baton::python
