#include <baton/error.hpp>

#include "bindings.hpp"
#include "core/terminal.hpp"
#include "session/attempt.hpp"

namespace baton::python {

nb::object to_text(std::string_view text) {
  return nb::steal(
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "replace"));
}

nb::object exception_type(const char* name) {
  return nb::module_::import_("baton._errors").attr(name);
}

namespace {

void raise_in_python(const char* type, const char* message) {
  PyErr_SetObject(exception_type(type).ptr(), to_text(message).ptr());
}

void translate(const std::exception_ptr& thrown, void* /*unused*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Refusal& refusal) {
    raise_in_python("Refusal", refusal.what());
  } catch (const Error& error) {
    raise_in_python("Error", error.what());
  } catch (const detail::Stop&) {
    raise_in_python("Stop", "the run is stopping");
  }
}

}  // namespace
}  // namespace baton::python

NB_MODULE(_core, module) {
  namespace python = baton::python;
  // A program's own globals keep Baton's objects alive at exit, which is no fault of the module's.
  nanobind::set_leak_warnings(false);
  nanobind::register_exception_translator(python::translate);
  module.attr("version") = BATON_VERSION;
  module.def("say", [](std::string_view message, bool is_error) {
    using baton::detail::Style;
    baton::detail::say(is_error ? Style::bad : Style::warning, message);
  });
  python::bind_metrics(module);
  python::bind_device(module);
  python::bind_state(module);
  python::bind_stored_values(module);
  python::bind_data(module);
  python::bind_session(module);
  python::bind_places(module);
  python::bind_history(module);
  python::bind_trainers(module);
  python::bind_trackers(module);
  python::bind_fit(module);
  python::bind_follow(module);
  python::bind_exit_code(module);
}
