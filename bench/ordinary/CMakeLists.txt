# A project of its own, so that building it needs neither epochalloc nor Google Benchmark.
cmake_minimum_required(VERSION 3.22)
project(ordinary LANGUAGES CXX)

find_package(Threads REQUIRED)
add_executable(ordinary_native native.cpp)
target_compile_features(ordinary_native PRIVATE cxx_std_20)
# The compiler must not remove allocations whose contents nobody reads.
target_compile_options(ordinary_native PRIVATE -fno-builtin)
target_link_libraries(ordinary_native PRIVATE Threads::Threads)
