# Each source file here is one benchmark, which bench/run knows by the file's name. Those in
# programs/ serve the benchmarks that are written in Python.
file(GLOB sources CONFIGURE_DEPENDS *.cpp programs/*.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(bench_${name} ${source})
  baton_link_internals(bench_${name} session)
  target_include_directories(bench_${name} PRIVATE .)
endforeach()
