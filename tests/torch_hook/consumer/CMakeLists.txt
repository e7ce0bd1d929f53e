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

include(../../../bench/libtorch_worker/CpuTorch.cmake)
if(torch_cxx11_abi)
  find_package(GTest REQUIRED)
else()
  # PyPI's older wheels have the old std::string, and the system's GoogleTest has the new one.
  add_compile_definitions(_GLIBCXX_USE_CXX11_ABI=0)
  add_subdirectory(/usr/src/googletest googletest EXCLUDE_FROM_ALL)
  target_compile_options(gtest PRIVATE -O0)
endif()
add_executable(allocator_test allocator_test.cpp)
target_link_libraries(allocator_test PRIVATE epochalloc::torch cpu_torch GTest::gtest_main)
