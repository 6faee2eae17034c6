# Every build compiles, and so lints, the targets. faults_test runs them on their seeds.
add_library(baton_fuzz_targets OBJECT targets.cpp)
add_library(baton_fuzz_entry OBJECT entry.cpp)
baton_link_internals(baton_fuzz_targets session/data)
baton_link_internals(baton_fuzz_entry)

option(BATON_FUZZ "Add the libFuzzer program, which needs clang. tests/fuzz/run sets it" OFF)
if(NOT BATON_FUZZ)
  return()
endif()

# Only the parsers and what they call, since the whole library takes long to instrument.
add_executable(fuzz entry.cpp targets.cpp ../support/simulated_disk.cpp)
function(baton_fuzz_sources folder)
  list(TRANSFORM ARGN REPLACE "(.+)" "${PROJECT_SOURCE_DIR}/${folder}/src/\\1.cpp")
  target_sources(fuzz PRIVATE ${ARGN})
  target_include_directories(fuzz PRIVATE ${PROJECT_SOURCE_DIR}/${folder}/include)
endfunction()
baton_fuzz_sources(core checksum element file_system files json log metrics patience place
  posix_file_system process reduction text)
baton_fuzz_sources(checkpoint checkpoint description page_buffer restore state stored_checkpoint
  verified_file)
baton_fuzz_sources(session data/contents data/input data/table data/formats/array_file
  data/formats/chunked_table data/formats/fortran_table data/formats/idx data/formats/npy
  data/formats/python_literal data/formats/stored_values data/formats/strided_table)
baton_fuzz_sources(session data/formats/csv data/formats/csv_cell data/formats/csv_dialect
  data/formats/csv_layout data/formats/csv_records data/formats/csv_schema data/formats/csv_survey
  data/formats/csv_table data/formats/csv_text)
baton_fuzz_sources(coordinator scheduler status trial/journal trial/journal_reader trial/owner
  trial/run_record)

set(flags -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
target_compile_options(fuzz PRIVATE ${flags} -O1 -g1)
target_link_options(fuzz PRIVATE ${flags})
target_link_libraries(fuzz PRIVATE baton_private spdlog::spdlog PkgConfig::xxhash ZLIB::ZLIB)
