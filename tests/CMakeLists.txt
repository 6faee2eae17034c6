# A test's labels are the targets that it needs, so that tests/sanitize builds no others.
find_package(GTest REQUIRED)

include_directories(.)
# Optimizing GoogleTest's templates would take longer than running them.
add_compile_options($<$<BOOL:$<FILTER:$<TARGET_PROPERTY:NAME>,INCLUDE,_test>>:-O0>)

# Each module's *_test.cpp files make one program, which needs no MPI start-up.
foreach(module core checkpoint session/data session coordinator/trial coordinator/trackers
               coordinator)
  cmake_path(GET module FILENAME name)
  file(GLOB sources CONFIGURE_DEPENDS ${module}/*_test.cpp)
  add_executable(${name}_test ${sources})
  baton_link_internals(${name}_test ${module})
  target_link_libraries(${name}_test PRIVATE GTest::gmock_main)
  target_compile_definitions(${name}_test PRIVATE
    BATON_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
  add_test(NAME ${module} COMMAND ${name}_test)
  set_tests_properties(${module} PROPERTIES TIMEOUT 300 LABELS ${name}_test)
endforeach()
find_package(rapidcheck REQUIRED)
target_link_libraries(data_test PRIVATE rapidcheck ZLIB::ZLIB)

# Runs a GoogleTest program under real mpirun, as one test for each layout: a number of ranks, or
# the ranks of each simulated host. Mapping by node makes a host's ranks non-consecutive.
function(baton_add_mpi_test name target)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "TIMEOUT" "LAYOUTS")
  foreach(layout IN LISTS arg_LAYOUTS)
    string(REPLACE "," "+" test ${name}/${layout}-ranks)
    add_test(NAME ${test} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/tools/on-ranks ${layout}
      --map-by node -- $<TARGET_FILE:${target}>)
    # Two mpiruns that start together can race to create the same session folder.
    set(session_folder ${CMAKE_CURRENT_BINARY_DIR}/mpirun/${test})
    file(MAKE_DIRECTORY ${session_folder})
    set_tests_properties(${test} PROPERTIES TIMEOUT ${arg_TIMEOUT} SKIP_RETURN_CODE 77
      LABELS ${target} ENVIRONMENT OMPI_MCA_orte_tmpdir_base=${session_folder})
  endforeach()
endfunction()

file(GLOB sources CONFIGURE_DEPENDS */mpi/*_test.cpp */*/mpi/*_test.cpp)
add_executable(mpi_test support/mpi_main.cpp ${sources})
baton_link_internals(mpi_test)
target_link_libraries(mpi_test PRIVATE GTest::gmock)
baton_add_mpi_test(mpi mpi_test LAYOUTS 1 2 3 4 3,1 TIMEOUT 300)

add_subdirectory(fuzz)
add_subdirectory(faults)
baton_add_mpi_test(faults/simulated faults_test LAYOUTS 1 TIMEOUT 900)

# Programs for the Python tests to start, kill and resume.
file(GLOB sources CONFIGURE_DEPENDS programs/*.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  baton_link_internals(${name} session/data)
endforeach()

# The programs that a Python test names, and those that it may start through tests/support.
function(baton_targets_for_script result file)
  file(READ ${file} text)
  string(REGEX MATCHALL "program\\(\"[-_a-z]+" targets "${text}")
  list(TRANSFORM targets REPLACE ".*\"" "")
  list(TRANSFORM targets REPLACE "^baton$" baton_command)
  if(text MATCHES "--install")
    list(APPEND targets all)
  endif()
  set(${result} trainee baton_command dump_dataset fault_shim ${targets} PARENT_SCOPE)
endfunction()

# The system's Python comes first, since that is the one that Debian's pytest and h5py serve.
find_program(BATON_TEST_PYTHON python3 HINTS /usr/bin REQUIRED
  DOC "A Python 3.11 or later that has pytest, h5py and pandas")
file(GLOB files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */test_*.py
  session/data/test_*.py coordinator/*/test_*.py launch/inspect/test_*.py)
foreach(file IN LISTS files)
  string(REGEX REPLACE "/test_(.*)\\.py$" "/\\1" test ${file})
  add_test(NAME ${test} COMMAND ${BATON_TEST_PYTHON} -m pytest --skip-exit-code 77 ${file}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  baton_targets_for_script(targets ${file})
  set_tests_properties(${test} PROPERTIES TIMEOUT 900 SKIP_RETURN_CODE 77 LABELS "${targets}"
    ENVIRONMENT "TEST_BUILD_DIR=${PROJECT_BINARY_DIR};PYTHONDONTWRITEBYTECODE=1")
endforeach()
