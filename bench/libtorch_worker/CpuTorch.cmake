# Defines the target cpu_torch, if Python_EXECUTABLE has torch: the CPU libraries of that package.
#
# find_package(Torch) is not used because, with PyPI's wheel, it demands a CUDA toolkit even of a
# program that never touches a GPU.
include_guard(GLOBAL)

find_package(Python COMPONENTS Interpreter)
if(Python_FOUND)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c
      "import torch; print(torch.__path__[0], int(torch.compiled_with_cxx11_abi()), sep=';')"
    OUTPUT_VARIABLE torch_facts OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
if(NOT torch_facts)
  message(STATUS "No torch in the Python '${Python_EXECUTABLE}'")
  return()
endif()
list(GET torch_facts 0 torch_root)
list(GET torch_facts 1 torch_cxx11_abi)

# In a conda environment these are links, and what the libraries need lies beside their targets.
file(REAL_PATH ${torch_root}/lib/libtorch_cpu.so torch_cpu_library)
file(REAL_PATH ${torch_root}/lib/libc10.so c10_library)
# So do the headers.
cmake_path(SET torch_headers NORMALIZE ${c10_library}/../../include)

add_library(cpu_torch INTERFACE IMPORTED GLOBAL)
target_include_directories(cpu_torch INTERFACE
  ${torch_headers} ${torch_headers}/torch/csrc/api/include)
target_compile_definitions(cpu_torch INTERFACE _GLIBCXX_USE_CXX11_ABI=${torch_cxx11_abi})
target_link_libraries(cpu_torch INTERFACE ${torch_cpu_library} ${c10_library})
# Their own dependencies are found at run time, through their search paths.
target_link_options(cpu_torch INTERFACE LINKER:--allow-shlib-undefined)
