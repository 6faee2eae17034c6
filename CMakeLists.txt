cmake_minimum_required(VERSION 3.25)
# C is enabled because CMake's FindHDF5 compiles a C probe.
project(baton VERSION 0.1.0 DESCRIPTION "A coordinator for multi-worker training on MPI"
        LANGUAGES C CXX)

if(PROJECT_IS_TOP_LEVEL)
  option(BUILD_TESTING "Build the tests" ON)
else()
  set(BUILD_TESTING OFF)  # For this folder only: the cached option is the outer project's.
endif()
option(BATON_BUILD_EXAMPLES "Build the examples (needs Eigen)" ${PROJECT_IS_TOP_LEVEL})
option(BATON_BUILD_BENCH "Build the benchmarks" OFF)
option(BATON_BUILD_PYTHON "Build the Python package (needs nanobind)" OFF)
option(BATON_WARNINGS_AS_ERRORS "Fail the build on a compiler warning" OFF)
set(BATON_PORTABLE_MPIS "" CACHE PATH
  "For launch/build-wheel: a folder with the prefixes openmpi/ and mpich/. Neither is linked")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
# Most of the time of a compile or a lint goes into library headers. The scripts therefore set
# CMAKE_UNITY_BUILD, which reads them once for each target. Nobody edits a subproject, so it does too.
if(NOT PROJECT_IS_TOP_LEVEL AND NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
endif()
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# Installed files go on finding the libraries that they were built with, such as a module's MPI.
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

include(GNUInstallDirs)
include(cmake/dependencies.cmake)
include(cmake/embed.cmake)
include(cmake/targets.cmake)

# From the bottom up. docs/architecture.md says what each is for.
foreach(module core checkpoint/hdf5 checkpoint session/data session/data/arrow session
               coordinator/trial coordinator/trackers coordinator worker launch/inspect launch)
  add_subdirectory(${module})
endforeach()
include(cmake/package.cmake)

if(BATON_BUILD_PYTHON)
  add_subdirectory(python)
endif()
if(BATON_PORTABLE_MPIS)
  include(cmake/portable.cmake)
endif()
if(BATON_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(BATON_BUILD_BENCH)
  add_subdirectory(bench)
endif()
if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests)
endif()
if(PROJECT_IS_TOP_LEVEL AND NOT SKBUILD)
  include(cmake/deb.cmake)
endif()
