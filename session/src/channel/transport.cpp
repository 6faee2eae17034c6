#include "channel/transport.hpp"

#include <baton/error.hpp>

#include <dlfcn.h>

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "session/mpi_facts.hpp"

namespace baton::detail {
namespace {

const MpiLibrary* loaded_mpi = nullptr;

const MpiLibrary& mpi_library() {
  if (loaded_mpi == nullptr) {
    throw Refusal(fmt::format("fit needs an MPI library, and found none. {}", kHowToGetMpi));
  }
  return *loaded_mpi;
}

}  // namespace

void Transport::use(const MpiLibrary& library) noexcept { loaded_mpi = &library; }

bool Transport::start_mpi() { return mpi_library().start(); }

void Transport::finalize_mpi() { mpi_library().finalize(); }

bool Transport::is_thread_safe() { return mpi_library().is_thread_safe(); }

void Transport::abort(int exit_code) {
  if (loaded_mpi != nullptr) loaded_mpi->abort(exit_code);
}

std::unique_ptr<Transport> Transport::connect() { return mpi_library().connect(); }

bool Transport::is_done(Request& request) { return mpi_library().is_done(request); }

void Transport::reduce_into(std::span<std::byte> values, ByteView other, ElementType type, Op op) {
  mpi_library().reduce_into(values, other, type, op);
}

bool is_open_mpi() { return loaded_mpi != nullptr && loaded_mpi->is_open_mpi; }

std::string mpi_library_version() {
  // By its name, since its signature is the same in every MPI.
  void* const function = ::dlsym(RTLD_DEFAULT, "MPI_Get_library_version");
  std::array<char, 16384> text{};
  int length = 0;
  if (function != nullptr) reinterpret_cast<int (*)(char*, int*)>(function)(text.data(), &length);
  std::string line{text.data()};
  line.resize(std::min(line.find_first_of(",\n"), line.size()));
  std::ranges::replace(line, '\t', ' ');
  return line;
}

}  // namespace baton::detail
