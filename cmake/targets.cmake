# Users link one shared library, so its private dependencies stay out of their builds.
add_library(baton SHARED)
add_library(baton::baton ALIAS baton)
target_compile_features(baton PUBLIC cxx_std_20)
if(NOT BATON_PORTABLE_MPIS)
  target_link_libraries(baton PUBLIC MPI::MPI_CXX)
endif()
target_link_libraries(baton PUBLIC Boost::serialization PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(baton PROPERTIES
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

# What the command links. Where pip builds it, it has its own copy of the library's code, since the
# way from bin/ to the package differs between installs. portable.cmake has another way.
if(SKBUILD AND NOT BATON_PORTABLE_MPIS)
  add_library(baton_for_command STATIC)
else()
  add_library(baton_for_command INTERFACE)
  target_link_libraries(baton_for_command INTERFACE baton)
endif()

add_library(baton_warnings INTERFACE)
target_compile_options(baton_warnings INTERFACE -Wall -Wextra -Wpedantic -Wshadow
  $<$<BOOL:${BATON_WARNINGS_AS_ERRORS}>:-Werror>)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  # g++ 12 reports an overlap that is not there inside its own operator+ for strings.
  target_compile_options(baton_warnings INTERFACE -Wno-restrict)
endif()

# What all of Baton's own code is compiled with.
add_library(baton_private INTERFACE)
target_compile_definitions(baton_private INTERFACE BATON_VERSION="${PROJECT_VERSION}")
# From fmt 12.2 on, <fmt/core.h> has fmt::format only on request.
target_compile_definitions(baton_private INTERFACE FMT_DEPRECATED_HEAVY_CORE)
target_link_libraries(baton_private INTERFACE
  baton_warnings fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)

# Makes the current folder the module baton_<name>. Its headers are of three kinds:
#   include/baton/     for users, and installed
#   internal/<name>/   for the modules above it, which get them through baton_<name>_headers
#   src/               for itself alone
#
#   USES          the modules right below it, with all that those use
#   LINKS         outside libraries that only its own sources need
#   COMMAND_ONLY  it is a part of the command, and not of the library
function(baton_add_module name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "COMMAND_ONLY" "" "USES;LINKS")
  list(TRANSFORM arg_USES REPLACE ".+" "baton_\\0_headers")
  add_library(baton_${name}_headers INTERFACE)
  target_include_directories(baton_${name}_headers INTERFACE include internal)
  target_link_libraries(baton_${name}_headers INTERFACE baton_private ${arg_USES})

  file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
  add_library(baton_${name} OBJECT ${sources})
  set_target_properties(baton_${name} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_compile_options(baton_${name} PRIVATE -fno-semantic-interposition)
  target_include_directories(baton_${name} PRIVATE src)
  target_link_libraries(baton_${name} PRIVATE baton_${name}_headers ${arg_LINKS})
  if(arg_COMMAND_ONLY)
    return()
  endif()

  target_link_libraries(baton PRIVATE $<BUILD_INTERFACE:baton_${name}>)
  if(SKBUILD AND NOT BATON_PORTABLE_MPIS)
    target_link_libraries(baton_for_command PRIVATE baton_${name})
  endif()
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/include)
    target_include_directories(baton PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
    install(DIRECTORY include/ TYPE INCLUDE)
  endif()
endfunction()

# For a test or a benchmark: links the library, and shows it what every module offers, and also the
# private headers of the modules that are named.
function(baton_link_internals target)
  target_link_libraries(${target} PRIVATE baton baton_worker_headers)
  foreach(module IN LISTS ARGN)
    target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/${module}/src)
  endforeach()
endfunction()

# Installs a program so that it finds the library under any prefix.
function(baton_install_program target)
  if(BATON_PORTABLE_MPIS)
    return()
  endif()
  if(SKBUILD)
    install(TARGETS ${target} DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT wheel)
    return()
  endif()
  file(RELATIVE_PATH to_library ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(${target} PROPERTIES INSTALL_RPATH "$ORIGIN/${to_library}")
  install(TARGETS ${target})
endfunction()
