# Programs that use the installed package, built by test_package.py.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES C CXX)
set(CMAKE_CXX_STANDARD 20)

find_package(epochalloc 0.1 REQUIRED)
# The default on Ubuntu: a library is dropped unless the program names one of its symbols.
add_link_options(LINKER:--as-needed)

add_executable(names_no_symbol names_no_symbol.c)
target_link_libraries(names_no_symbol PRIVATE epochalloc::malloc ${CMAKE_DL_LIBS})

add_library(linked SHARED linked.c)
target_link_libraries(linked PRIVATE epochalloc::core)

find_package(GTest REQUIRED)
include(../../../bench/libtorch_worker/CpuTorch.cmake)
add_executable(allocator_test allocator_test.cpp)
target_link_libraries(allocator_test PRIVATE epochalloc::torch cpu_torch GTest::gtest_main)
