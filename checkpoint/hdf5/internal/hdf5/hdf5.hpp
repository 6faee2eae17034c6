#pragma once

#include <baton/element.hpp>

#include <hdf5.h>

#include <cstdint>
#include <string_view>
#include <utility>

// Unless the HDF5 library is thread-safe, only the thread that runs `train` may use these.
namespace baton::detail {

/// Throws Error with `action` and the innermost cause on HDF5's error stack.
[[noreturn]] void throw_hdf5_error(std::string_view action);

/// Passes on the result of an HDF5 call, unless it says that the call failed.
template <typename Result>
Result checked(Result result, std::string_view action) {
  if (result < 0) throw_hdf5_error(action);
  return result;
}

/// Owns an HDF5 identifier of any kind.
class Hdf5Handle {
 public:
  Hdf5Handle(hid_t id, std::string_view action) : id_(checked(id, action)) {}
  Hdf5Handle(Hdf5Handle&& other) noexcept : id_(std::exchange(other.id_, H5I_INVALID_HID)) {}
  Hdf5Handle& operator=(Hdf5Handle&&) = delete;
  ~Hdf5Handle() {
    if (id_ >= 0) H5Idec_ref(id_);
  }

  operator hid_t() const { return id_; }

  /// For a file, whose closing can fail.
  void close(std::string_view action) {
    checked(H5Idec_ref(std::exchange(id_, H5I_INVALID_HID)), action);
  }

 private:
  hid_t id_;
};

/// Keeps HDF5 from printing its errors on this thread, and then puts the program's setting back.
class QuietHdf5 {
 public:
  QuietHdf5() {
    H5Eget_auto2(H5E_DEFAULT, &print_, &data_);
    H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  }
  QuietHdf5(const QuietHdf5&) = delete;
  QuietHdf5& operator=(const QuietHdf5&) = delete;
  ~QuietHdf5() { H5Eset_auto2(H5E_DEFAULT, print_, data_); }

 private:
  H5E_auto2_t print_ = nullptr;
  void* data_ = nullptr;
};

/// The HDF5 type of a numeric element as it is in memory, spelled as h5py spells it.
Hdf5Handle hdf5_type(ElementType type);

/// UTF-8 text of at most `size` bytes, which must be at least 1.
Hdf5Handle hdf5_string_type(std::int64_t size);

}  // namespace baton::detail
