# Presents the headers and libraries in pyarrow's wheel, which PYARROW_DIR names, as Arrow's own
# CMake package would. Unlike conda-forge's build, they work with Debian 12's C++ library.
file(GLOB parquet_library ${PYARROW_DIR}/libparquet.so.*)
file(GLOB arrow_library ${PYARROW_DIR}/libarrow.so.*)
string(REGEX REPLACE ".*\\.so\\.([0-9]+)[0-9][0-9]$" "\\1" Parquet_VERSION ${parquet_library})
add_library(Parquet::parquet_shared INTERFACE IMPORTED)
target_include_directories(Parquet::parquet_shared INTERFACE ${PYARROW_DIR}/include)
target_link_libraries(Parquet::parquet_shared INTERFACE ${parquet_library} ${arrow_library})
