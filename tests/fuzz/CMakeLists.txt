# Every build compiles, and so lints, the targets. faults_test runs them on their seeds.
add_library(baton_fuzz_targets OBJECT targets.cpp)
add_library(baton_fuzz_entry OBJECT entry.cpp)
baton_link_internals(baton_fuzz_targets session/data)
baton_link_internals(baton_fuzz_entry)

option(BATON_FUZZ "Add the libFuzzer program, which needs clang. tests/fuzz/run sets it" OFF)
if(NOT BATON_FUZZ)
  return()
endif()

# Only the modules that have parsers, since the whole library takes long to instrument.
# tests/fuzz/run gives the flags that instrument them.
add_executable(fuzz entry.cpp targets.cpp ../support/simulated_disk.cpp)
foreach(module core hdf5 checkpoint data trial)
  target_link_libraries(fuzz PRIVATE baton_${module} baton_${module}_headers)
endforeach()
target_include_directories(fuzz PRIVATE ${PROJECT_SOURCE_DIR}/session/data/src)
target_link_libraries(fuzz PRIVATE Boost::serialization)
target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
