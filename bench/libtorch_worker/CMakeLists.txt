# A LibTorch worker, built against an installed epochalloc:
#
#   cmake -S . -B build -DCMAKE_PREFIX_PATH=<epochalloc's prefix> -DPython_EXECUTABLE=<has torch>
cmake_minimum_required(VERSION 3.22)
project(libtorch_worker LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

find_package(epochalloc REQUIRED)
include(CpuTorch.cmake)
if(NOT TARGET cpu_torch)
  message(FATAL_ERROR "The worker needs torch: set Python_EXECUTABLE to a Python that has it")
endif()

add_library(worker_code OBJECT main.cpp model.cpp)
target_link_libraries(worker_code PUBLIC cpu_torch epochalloc::core ${CMAKE_DL_LIBS})

# As it would be deployed: tensors, malloc and new are all on epochalloc, with no preload.
add_executable(worker)
target_link_libraries(worker PRIVATE worker_code epochalloc::torch epochalloc::malloc)

# The same code with the process's malloc left alone, so that a comparison can preload any.
add_executable(worker_any_malloc)
target_link_libraries(worker_any_malloc PRIVATE worker_code epochalloc::torch)
