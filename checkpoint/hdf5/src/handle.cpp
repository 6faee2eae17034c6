#include "hdf5/handle.hpp"

#include <baton/error.hpp>

#include <fmt/core.h>

#include <string>

namespace baton::detail {

void throw_hdf5_error(std::string_view action) {
  std::string cause = "it gave no reason";
  const auto take_innermost = [](unsigned depth, const H5E_error2_t* error, void* out) -> herr_t {
    if (depth == 0 && error->desc != nullptr) *static_cast<std::string*>(out) = error->desc;
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, take_innermost, &cause);
  H5Eclear2(H5E_DEFAULT);
  throw Error(fmt::format("HDF5 cannot {}: {}", action, cause));
}

}  // namespace baton::detail
