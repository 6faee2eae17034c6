# Each source file here is one benchmark, which bench/run knows by the file's name. Those in
# programs/ serve the benchmarks that are written in Python.
file(GLOB sources CONFIGURE_DEPENDS *.cpp programs/*.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(bench_${name} ${source})
  target_link_libraries(bench_${name} PRIVATE baton baton_private)
endforeach()
