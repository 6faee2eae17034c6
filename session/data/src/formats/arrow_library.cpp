#include "data/arrow_library.hpp"

#include <baton/error.hpp>

#include <dlfcn.h>
#include <fmt/core.h>

#include <atomic>
#include <filesystem>

namespace baton::detail {
namespace {

ArrowLibrary* open_arrow_plugin() {
  Dl_info own{};
  ::dladdr(reinterpret_cast<const void*>(&arrow_library), &own);
  const auto path = std::filesystem::path{own.dli_fname}.replace_filename("libbaton-arrow.so");
  void* const plugin = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* const entry = plugin == nullptr ? nullptr : ::dlsym(plugin, "baton_arrow_library");
  if (entry == nullptr) {
    throw Error(fmt::format(
        "reading it needs Apache Arrow, which this build of Baton lacks ({}). Install Arrow 24 or "
        "later with Parquet, such as conda-forge's libparquet, and build Baton again",
        ::dlerror()));  // NOLINT(concurrency-mt-unsafe): glibc keeps one for each thread.
  }
  return reinterpret_cast<ArrowLibrary* (*)()>(entry)();
}

ArrowLibrary& arrow_plugin() {
  static ArrowLibrary* const library = open_arrow_plugin();
  return *library;
}

std::atomic<ArrowLibrary& (*)()> arrow_loader = arrow_plugin;

}  // namespace

void set_arrow_loader(ArrowLibrary& (*load)()) { arrow_loader = load; }

ArrowLibrary& arrow_library() { return arrow_loader.load()(); }

}  // namespace baton::detail
