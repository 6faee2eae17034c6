find_package(rapidcheck REQUIRED)

# The real `fit` on a simulated disk. That is in one process's memory, so there is one rank.
file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(faults_test ${sources} recovery_check.cpp simulated_run.cpp
  ../support/simulated_disk.cpp)
baton_link_internals(faults_test)
target_link_libraries(faults_test PRIVATE baton_fuzz_targets GTest::gmock_main rapidcheck)
target_compile_options(faults_test PRIVATE -O1)  # More would cost more time than it saves.

# For the Python tests to preload.
add_library(fault_shim MODULE fault_shim.cpp)
target_link_libraries(fault_shim PRIVATE baton_warnings ${CMAKE_DL_LIBS})
set_target_properties(fault_shim PROPERTIES
  PREFIX "" SUFFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
# It is also loaded into programs that have no sanitizer's runtime.
target_compile_options(fault_shim PRIVATE -fno-sanitize=all)
target_link_options(fault_shim PRIVATE -fno-sanitize=all)
