# A user's project, which knows Baton only as an installed package.
cmake_minimum_required(VERSION 3.25)
project(outside LANGUAGES CXX)

find_package(baton REQUIRED)

# Compilers hide the warnings in system headers, which is what imported targets' headers would be.
set_target_properties(baton::baton PROPERTIES SYSTEM OFF)
add_compile_options(-Wall -Wextra -Werror)

add_executable(whole_program whole_program.cpp)
target_link_libraries(whole_program PRIVATE baton::baton)

# The test writes these: each includes one public header, or tries one thing.
file(GLOB sources ${SNIPPETS}/*.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_library(${name} OBJECT EXCLUDE_FROM_ALL ${source})
  target_link_libraries(${name} PRIVATE baton::baton)
endforeach()
