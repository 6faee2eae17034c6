# A conda environment's compiler goes with its libraries, but CMake would prefer the system's.
string(FIND "${CMAKE_CXX_COMPILER}" "$ENV{CONDA_PREFIX}/" position)
if(NOT "$ENV{CONDA_PREFIX}" STREQUAL "" AND position EQUAL 0)
  list(APPEND CMAKE_PREFIX_PATH $ENV{CONDA_PREFIX})
endif()

# docs/guides/installing.md lists the oldest versions, and what needs each.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 11)
  message(FATAL_ERROR "Baton needs g++ 11 or later, not ${CMAKE_CXX_COMPILER_VERSION}.")
endif()
include(CheckCXXSourceCompiles)
check_cxx_source_compiles("#include <features.h>
  static_assert(__GLIBC_PREREQ(2, 28));
  int main() {}" BATON_HAS_GLIBC)
if(NOT BATON_HAS_GLIBC)
  unset(BATON_HAS_GLIBC CACHE)
  message(FATAL_ERROR "Baton needs Linux with glibc 2.28 or later.")
endif()

if(NOT BATON_PORTABLE_MPIS)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI 3.0 REQUIRED COMPONENTS CXX)
endif()
find_package(Boost 1.74 CONFIG REQUIRED COMPONENTS serialization)
find_package(HDF5 REQUIRED COMPONENTS C)
# find_package would ask HDF5's own package for this very series, and so pass over a newer one.
if(HDF5_VERSION AND (HDF5_VERSION VERSION_LESS 1.10.7 OR HDF5_VERSION MATCHES "^1\\.12\\.0"))
  message(FATAL_ERROR "Baton needs HDF5 1.10.7 or later, except 1.12.0, not ${HDF5_VERSION}.")
endif()
find_package(fmt 8 REQUIRED)
find_package(spdlog 1.9 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(tomlplusplus 3 REQUIRED)
find_package(ICU REQUIRED COMPONENTS uc i18n)
# Header-only, and conda-forge's package has no CMake files.
find_path(UTFCPP_INCLUDE_DIR utf8.h PATH_SUFFIXES utf8cpp REQUIRED)
find_package(ZLIB REQUIRED)
find_package(PNG 1.6.22 REQUIRED)
find_package(CURL REQUIRED)
if(CURL_VERSION_STRING AND CURL_VERSION_STRING VERSION_LESS 7.66)  # As for HDF5.
  message(FATAL_ERROR "Baton needs libcurl 7.66 or later, not ${CURL_VERSION_STRING}.")
endif()
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash>=0.8)
pkg_check_modules(deflate REQUIRED IMPORTED_TARGET libdeflate)
pkg_check_modules(zip REQUIRED IMPORTED_TARGET libzip)
pkg_check_modules(lzf REQUIRED IMPORTED_TARGET liblzf)
# The C runtime, since the C++ one would clash with the copy that a user's framework brings.
pkg_check_modules(protobuf_c REQUIRED IMPORTED_TARGET libprotobuf-c)
find_program(PROTOC NAMES protoc-c protoc REQUIRED)
