# Tests are found by their paths. docs/development.md lists the kinds.
find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
# The system's Python comes first, since that is the one that Debian's pytest and h5py serve.
find_program(BATON_TEST_PYTHON python3 HINTS /usr/bin REQUIRED
  DOC "A Python 3.11 or later that has pytest, h5py and pandas")

# The fast tier, `tests/run --fast`: patterns for whole names of tests. It must touch every module,
# and take under two minutes on two cores.
set(fast_tests
  core checkpoint session/data session coordinator/trial coordinator/trackers coordinator
  mpi/2-ranks launch/inspect/checkpoints launch/inspect/export launch/submit python/in_process/.*
  docs/.*)
list(JOIN fast_tests "|" fast_pattern)

include_directories(.)
# Optimizing GoogleTest's templates would take longer than running them.
add_compile_options($<$<BOOL:$<FILTER:$<TARGET_PROPERTY:NAME>,INCLUDE,_test>>:-O0>)

# baton_add_test(NAME COMMAND...). A command that exits with 77 has skipped some or all of its cases.
function(baton_add_test name)
  add_test(NAME ${name} COMMAND ${ARGN} WORKING_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  # Two mpiruns that start together can race to create the same session folder.
  set(session_folder ${CMAKE_CURRENT_BINARY_DIR}/mpirun/${name})
  file(MAKE_DIRECTORY ${session_folder})
  set(environment TEST_BUILD_DIR=${PROJECT_BINARY_DIR} PYTHONDONTWRITEBYTECODE=1
    OMPI_MCA_orte_tmpdir_base=${session_folder})
  set_tests_properties(${name} PROPERTIES
    TIMEOUT 900 SKIP_RETURN_CODE 77 ENVIRONMENT "${environment}")
  if(name MATCHES "^(${fast_pattern})$")
    set_tests_properties(${name} PROPERTIES LABELS fast)
  endif()
  if(name MATCHES "^python/")
    set_tests_properties(${name} PROPERTIES
      DISABLED $<NOT:$<BOOL:${BATON_BUILD_PYTHON}>> FAIL_REGULAR_EXPRESSION "nanobind: leaked")
  endif()
endfunction()

# Runs a command under real mpirun, as one test for each layout: a number of ranks, or the ranks of
# each simulated host. Mapping by node makes a host's ranks non-consecutive.
function(baton_add_mpi_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "LAYOUTS;OPTIONS;COMMAND")
  foreach(layout IN LISTS arg_LAYOUTS)
    string(REPLACE "," "+" test ${name}/${layout}-ranks)
    baton_add_test(${test} ${CMAKE_CURRENT_SOURCE_DIR}/tools/on-ranks ${layout} ${arg_OPTIONS}
      -- ${arg_COMMAND})
  endforeach()
endfunction()

# Each module's *_test.cpp files make one program, which needs no MPI start-up.
file(GLOB_RECURSE cpp_tests CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_test.cpp)
list(TRANSFORM cpp_tests REPLACE "/[^/]+$" "" OUTPUT_VARIABLE modules)
list(REMOVE_DUPLICATES modules)
list(FILTER modules EXCLUDE REGEX "^faults$|/mpi$")
foreach(module IN LISTS modules)
  cmake_path(GET module FILENAME name)
  file(GLOB sources ${module}/*_test.cpp)
  add_executable(${name}_test ${sources})
  baton_link_internals(${name}_test ${module})
  target_link_libraries(${name}_test PRIVATE GTest::gmock_main)
  target_compile_definitions(${name}_test PRIVATE
    BATON_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
  baton_add_test(${module} ${name}_test)
endforeach()
target_link_libraries(data_test PRIVATE rapidcheck ZLIB::ZLIB)

# Those in all the mpi/ folders make one more.
list(FILTER cpp_tests INCLUDE REGEX "/mpi/")
add_executable(mpi_test support/mpi_main.cpp ${cpp_tests})
baton_link_internals(mpi_test)
target_link_libraries(mpi_test PRIVATE GTest::gmock)
baton_add_mpi_test(mpi LAYOUTS 1 2 4 3,1 OPTIONS --map-by node COMMAND $<TARGET_FILE:mpi_test>)
baton_add_mpi_test(mpi LAYOUTS 3 COMMAND env TEST_MPI_FUNNELED=1 $<TARGET_FILE:mpi_test>)

add_subdirectory(fuzz)
add_subdirectory(faults)
baton_add_mpi_test(faults/simulated LAYOUTS 1 COMMAND $<TARGET_FILE:faults_test>)

# Programs for the Python tests to start, kill and resume.
file(GLOB sources CONFIGURE_DEPENDS programs/*.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  baton_link_internals(${name} session/data)
endforeach()

# A framework takes seconds to import, so its whole folder is one test. The cases that need a GPU
# always skip in this environment, so they do not make the test count as skipped.
set(pytest ${CMAKE_CURRENT_SOURCE_DIR}/tools/python-env frameworks pytest)
set(folder ${CMAKE_CURRENT_SOURCE_DIR}/python)
baton_add_test(python/torch ${pytest} ${folder}/torch)
baton_add_test(python/keras ${pytest} ${folder}/keras)
baton_add_test(python/lightning ${pytest} ${folder}/lightning)
baton_add_test(python/arrow ${CMAKE_CURRENT_SOURCE_DIR}/tools/python-env arrow pytest ${folder}/arrow)
baton_add_test(python/arrow/oldest ${CMAKE_CURRENT_SOURCE_DIR}/tools/python-env oldest-arrow pytest
  ${folder}/arrow/test_json_lines.py ${folder}/arrow/test_columns.py -k "not cpp and not save_to_disk")
# A rank that fails says why at once: the others may be waiting for it, or may abort the job.
list(APPEND pytest --exitfirst --capture=no --color=no)
set(exports -x TEST_BUILD_DIR -x PYTHONDONTWRITEBYTECODE)
baton_add_mpi_test(python/torch/mpi LAYOUTS 3 2,1 OPTIONS ${exports}
  COMMAND ${pytest} ${folder}/torch/mpi)
baton_add_mpi_test(python/keras/mpi LAYOUTS 2 COMMAND ${pytest} ${folder}/keras/mpi)

baton_add_test(netfs ${CMAKE_CURRENT_SOURCE_DIR}/tools/netfs-sandbox 3
  ${BATON_TEST_PYTHON} -m pytest --skip-exit-code 77 ${CMAKE_CURRENT_SOURCE_DIR}/netfs)
# Many of these wait for a lease or an outage to end, so they run side by side on one server.
baton_add_test(s3 ${CMAKE_CURRENT_SOURCE_DIR}/tools/s3-sandbox
  ${BATON_TEST_PYTHON} -m pytest -n 6 --skip-exit-code 77 ${CMAKE_CURRENT_SOURCE_DIR}/s3)

# Each file of pytest's is one test, but for those in the folders that pytest.ini leaves out.
file(GLOB_RECURSE files CONFIGURE_DEPENDS test_*.py)
foreach(file IN LISTS files)
  cmake_path(RELATIVE_PATH file OUTPUT_VARIABLE path)
  if(NOT path MATCHES "(^|/)(arrow|clusters|installs|models|netfs|s3|keras|lightning|torch|mpi)/")
    string(REGEX REPLACE "/test_(.*)\\.py$" "/\\1" name ${path})
    baton_add_test(${name} ${BATON_TEST_PYTHON} -m pytest --skip-exit-code 77 ${file})
  endif()
endforeach()
