# A project of its own, since Baton does not depend on LibTorch. docs/learn/examples.md builds it.
cmake_minimum_required(VERSION 3.25)
project(spirals LANGUAGES CXX)

find_package(baton REQUIRED)
find_package(Torch REQUIRED)

add_executable(spirals main.cpp)
target_link_libraries(spirals PRIVATE baton::baton torch)
# conda's LibTorch needs its own, newer libstdc++. The program loads that, but the linker sees the
# compiler's.
target_link_options(spirals PRIVATE LINKER:--allow-shlib-undefined)
