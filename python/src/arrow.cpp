// Hands Baton's calls for Apache Arrow to baton/_arrow.py.

#include <fmt/core.h>

#include <new>

#include "bindings.hpp"
#include "data/arrow_library.hpp"

namespace baton::python {
namespace {

using detail::ArrowBatch;

template <typename Call>
auto call_pyarrow(const Call& call) {
  const nb::gil_scoped_acquire gil;
  try {
    return call();
  } catch (const nb::python_error& error) {
    if (error.matches(PyExc_MemoryError)) throw std::bad_alloc{};
    const std::string text = nb::str(error.value()).c_str();
    throw Error(text.substr(0, text.find('\n')));
  }
}

nb::module_ arrow_module() { return nb::module_::import_("baton._arrow"); }

/// The capsule then no longer owns it.
template <typename T>
void take_from(nb::handle capsule, const char* name, T& into) {
  auto* const held = static_cast<T*>(PyCapsule_GetPointer(capsule.ptr(), name));
  if (held == nullptr) throw nb::python_error{};
  into = *held;
  held->release = nullptr;
}

void take_batch(nb::handle batch, ArrowBatch& into) {
  const nb::object capsules = batch.attr("__arrow_c_array__")();
  take_from(capsules[0], "arrow_schema", into.schema);
  take_from(capsules[1], "arrow_array", into.array);
}

class PyarrowFile final : public detail::ArrowFile {
 public:
  explicit PyarrowFile(nb::object file) : file_(std::move(file)) {}
  PyarrowFile(const PyarrowFile&) = delete;
  PyarrowFile& operator=(const PyarrowFile&) = delete;
  ~PyarrowFile() override {
    const nb::gil_scoped_acquire gil;
    file_.reset();
  }

  void read_schema(ArrowBatch& into) override {
    call_pyarrow([&] {
      take_from(file_.attr("schema").attr("__arrow_c_schema__")(), "arrow_schema", into.schema);
    });
  }

  std::vector<detail::ArrowBlock> list_blocks() override {
    return call_pyarrow([&] {
      using Counts = std::vector<std::int64_t>;
      std::vector<detail::ArrowBlock> blocks;
      for (const nb::handle block : file_.attr("list_blocks")()) {
        blocks.push_back({nb::cast<std::int64_t>(block[0]), nb::cast<std::int64_t>(block[1]),
                          nb::cast<Counts>(block[2]), nb::cast<Counts>(block[3])});
      }
      return blocks;
    });
  }

  void read(std::int64_t address, int leaf, ArrowBatch& into) override {
    call_pyarrow([&] { take_batch(file_.attr("read")(address, leaf), into); });
  }

 private:
  nb::object file_;
};

class Pyarrow final : public detail::ArrowLibrary {
 public:
  std::unique_ptr<detail::ArrowFile> open(const std::string& path, Container container) override {
    return call_pyarrow([&] {
      const nb::bytes name{path.data(), path.size()};
      return std::make_unique<PyarrowFile>(
          container == Container::parquet
              ? arrow_module().attr("ParquetFile")(name)
              : arrow_module().attr("IpcFile")(name, container == Container::stream));
    });
  }

  void parse_json(std::string_view text, ArrowBatch& into) override {
    call_pyarrow([&] {
      take_batch(arrow_module().attr("parse_json")(nb::bytes{text.data(), text.size()}), into);
    });
  }
};

detail::ArrowLibrary& load_pyarrow() {
  static Pyarrow library;
  try {
    call_pyarrow([] { arrow_module(); });
  } catch (const Error& error) {
    throw Error(fmt::format("reading it needs pyarrow ({}). Install that: pip install pyarrow",
                            error.what()));
  }
  return library;
}

}  // namespace

void use_pyarrow() { detail::set_arrow_loader(load_pyarrow); }

}  // namespace baton::python
