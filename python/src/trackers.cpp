#include <baton/error.hpp>
#include <baton/trackers.hpp>

#include <cxxabi.h>
#include <unistd.h>

#include "bindings.hpp"

namespace baton::python {
namespace {

/// A tracker that is written in Python, behind the adapter in baton/trackers.py.
class PythonTracker final : public Tracker {
 public:
  PythonTracker(std::string name, Pace pace, nb::object adapter)
      : name_(std::move(name)), pace_(pace), adapter_(adapter.release()) {}
  PythonTracker(const PythonTracker&) = delete;
  PythonTracker& operator=(const PythonTracker&) = delete;
  ~PythonTracker() override {
    if (nb::is_alive()) with_gil([this] { adapter_.dec_ref(); });
  }

  [[nodiscard]] std::string name() const override { return name_; }
  [[nodiscard]] Pace pace() const override { return pace_; }

  void check() override {
    with_gil([&] { call_adapter("check", nb::make_tuple()); });
  }

  std::int64_t open(const TrackedRun& run, std::int64_t cursor) override {
    with_gil([&] {
      const nb::tuple fields = nb::make_tuple(run.id, run.experiment, run.trial, run.trial_dir,
                                              run.folder, to_dict(run.params), run.started);
      cursor = nb::cast<std::int64_t>(call_adapter("open", nb::make_tuple(fields, cursor)));
    });
    return cursor;
  }

  void log(std::span<const TrackedReport> reports) override { send("log", reports); }
  void log_scores(std::span<const TrackedReport> scores) override { send("log_scores", scores); }

  void close(const Result& result) override {
    with_gil([&] { call_adapter("close", nb::make_tuple(fields_of(result))); });
  }

 private:
  void send(const char* method, std::span<const TrackedReport> reports) {
    with_gil([&] {
      nb::list list;
      for (const auto& [iteration, time, metrics, images, step, score_id] : reports) {
        nb::list pictures;
        for (const auto& [key, file, columns, rows] : images) {
          pictures.append(nb::make_tuple(key, file, columns, rows));
        }
        list.append(nb::make_tuple(iteration, time, to_dict(metrics), pictures, step, score_id));
      }
      call_adapter(method, nb::make_tuple(list));
    });
  }

  /// Uses the C API, because nanobind's call would release Python objects during a forced unwind,
  /// without the GIL. See `wait_for_exit`.
  nb::object call_adapter(const char* name, const nb::tuple& arguments) {
    const nb::object method = adapter_.attr(name);
    PyObject* returned = nullptr;
    try {
      returned = PyObject_CallObject(method.ptr(), arguments.ptr());
    } catch (const abi::__forced_unwind&) {
      wait_for_exit();
    }
    if (returned == nullptr) throw nb::python_error();
    return nb::steal(returned);
  }

  template <typename Call>
  static void with_gil(const Call& call) {
    try {
      const nb::gil_scoped_acquire gil;
      try {
        call();
      } catch (const nb::python_error& error) {
        const std::string text =
            nb::str("{}: {}").format(error.type().attr("__name__"), error.value()).c_str();
        if (error.matches(exception_type("Refusal"))) {
          throw Refusal(text);
        }
        throw Error(text);
      } catch (const abi::__forced_unwind&) {
        wait_for_exit();
      }
    } catch (const abi::__forced_unwind&) {
      wait_for_exit();
    }
  }

  /// During shutdown, Python calls pthread_exit on any thread that asks for the GIL, and unwinding
  /// through Baton's frames would abort. So the thread of a tracker that timed out parks here.
  [[noreturn]] static void wait_for_exit() {
    while (true) ::pause();
  }

  std::string name_;
  Pace pace_;
  nb::handle adapter_;
};

/// Python holds only this wrapper, so that a thread can release a built-in tracker without the GIL.
struct HeldTracker {
  std::shared_ptr<Tracker> tracker;
};

}  // namespace

std::vector<std::shared_ptr<Tracker>> trackers_from(nb::handle list) {
  std::vector<std::shared_ptr<Tracker>> all;
  for (const nb::handle held : list) all.push_back(nb::cast<const HeldTracker&>(held).tracker);
  return all;
}

void bind_trackers(nb::module_& module) {
  using Text = std::string;
  nb::enum_<Tracker::Pace>(module, "Pace")
      .value("committed", Tracker::Pace::committed)
      .value("live", Tracker::Pace::live)
      .value("retracting", Tracker::Pace::retracting);
  nb::class_<HeldTracker>(module, "Tracker");  // NOLINT(bugprone-unused-raii)
  module.def("python_tracker", [](Text name, Tracker::Pace pace, nb::object adapter) {
    return HeldTracker{std::make_shared<PythonTracker>(std::move(name), pace, std::move(adapter))};
  });
  module.def("tensorboard", [] { return HeldTracker{trackers::tensorboard()}; });
  module.def(
      "mlflow",
      [](const Text& uri, const Text& run_name, bool upload, bool live) {
        return HeldTracker{trackers::mlflow({uri, run_name, upload, live})};
      },
      "uri"_a, "run_name"_a, "upload"_a, "live"_a);
  module.def(
      "wandb",
      [](const Text& project, const Text& entity, const Text& run_name, const Text& step_metric,
         bool offline, bool live, const std::filesystem::path& python) {
        return HeldTracker{
            trackers::wandb({project, entity, run_name, step_metric, offline, live, python})};
      },
      "project"_a, "entity"_a, "run_name"_a, "step_metric"_a, "offline"_a, "live"_a, "python"_a);
  module.def(
      "comet",
      [](const Text& project, const Text& workspace, const Text& run_name,
         const std::filesystem::path& offline_folder, bool live,
         const std::filesystem::path& python) {
        return HeldTracker{
            trackers::comet({project, workspace, run_name, offline_folder, live, python})};
      },
      "project"_a, "workspace"_a, "run_name"_a, "offline_folder"_a, "live"_a, "python"_a);
}

}  // namespace baton::python
