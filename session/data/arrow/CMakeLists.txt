# Optional: Debian 12 has no Arrow. The library loads this plug-in only to read a file that needs it.
# Python has pyarrow in its place.
if(NOT SKBUILD)
  find_package(Parquet CONFIG QUIET)
endif()
if(NOT Parquet_FOUND OR Parquet_VERSION VERSION_LESS 24)
  message(STATUS "No Apache Arrow 24 or later: C++ programs will not read Parquet, Arrow or JSON Lines")
  return()
endif()

add_library(baton_arrow MODULE plugin.cpp)
target_link_libraries(baton_arrow PRIVATE baton baton_data_headers Parquet::parquet_shared)
set_target_properties(baton_arrow PROPERTIES
  OUTPUT_NAME baton-arrow LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib INSTALL_RPATH $ORIGIN)
install(TARGETS baton_arrow DESTINATION ${CMAKE_INSTALL_LIBDIR})
