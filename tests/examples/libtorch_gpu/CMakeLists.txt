# It needs a LibTorch for CUDA, and so is apart from ../libtorch.
cmake_minimum_required(VERSION 3.25)
project(libtorch_gpu_test LANGUAGES CXX)

find_package(baton REQUIRED)
find_package(Torch REQUIRED)

add_executable(on_gpu on_gpu.cpp)
target_compile_options(on_gpu PRIVATE -Wall -Wextra -Wshadow -Werror)
target_link_libraries(on_gpu PRIVATE baton::baton torch)
target_link_options(on_gpu PRIVATE LINKER:--allow-shlib-undefined)
