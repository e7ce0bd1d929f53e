# The Google Benchmark programs. They call plain malloc, so LD_PRELOAD chooses the allocator.
find_package(benchmark REQUIRED)
find_package(Threads REQUIRED)

function(add_micro_benchmark name)
  add_executable(${name} ${ARGN})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PRIVATE epochalloc::core benchmark::benchmark_main Threads::Threads)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endfunction()

add_micro_benchmark(bench_heap
  micro/blocks.cpp micro/epochs.cpp micro/messages.cpp micro/surroundings.cpp)

# bench.ordinary builds this program. The target only lists it for the linters.
add_library(ordinary_sources OBJECT EXCLUDE_FROM_ALL ordinary/native.cpp)

include(libtorch_worker/CpuTorch.cmake)
if(TARGET cpu_torch)
  add_micro_benchmark(bench_tensors micro/tensors.cpp)
  target_link_libraries(bench_tensors PRIVATE cpu_torch)

  # The worker is a project of its own. This target only lists its sources for the linters.
  add_library(libtorch_worker_sources OBJECT EXCLUDE_FROM_ALL
    libtorch_worker/main.cpp libtorch_worker/model.cpp)
  target_link_libraries(libtorch_worker_sources PRIVATE epochalloc::torch cpu_torch)
endif()
