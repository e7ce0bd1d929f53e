cmake_minimum_required(VERSION 3.22)
project(epochalloc VERSION 0.1.0 LANGUAGES C CXX)

option(EPOCHALLOC_BUILD_TESTS "Build the GoogleTest programs" OFF)
option(EPOCHALLOC_BUILD_BENCHMARKS "Build the Google Benchmark programs" OFF)
option(EPOCHALLOC_WERROR "Treat compiler warnings as errors" OFF)

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux" OR NOT CMAKE_SIZEOF_VOID_P EQUAL 8)
  message(FATAL_ERROR "epochalloc needs 64-bit Linux")
endif()
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-Wall -Wextra -Wshadow $<$<BOOL:${EPOCHALLOC_WERROR}>:-Werror>)

include(GNUInstallDirs)
include(alloc/libraries.cmake)

add_subdirectory(alloc)
add_subdirectory(torch_hook)
add_subdirectory(python_hook)

if(NOT SKBUILD)
  include(alloc/install.cmake)
endif()
if(EPOCHALLOC_BUILD_BENCHMARKS)
  add_subdirectory(bench)
endif()

if(EPOCHALLOC_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
