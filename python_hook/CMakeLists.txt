# The hooks find CPython at run time, so they are always built, and need no Python to build.
epochalloc_add_to(core epochalloc_python_hooks
  hooks/arena_hook.cpp hooks/block_hooks.cpp hooks/context.cpp hooks/cpython.cpp
  hooks/frames.cpp hooks/install.cpp hooks/source_files.cpp)
epochalloc_add_to(diagnosis epochalloc_python_holders
  holders/edges.cpp holders/forest.cpp holders/groups.cpp holders/interpreter.cpp
  holders/native_memory.cpp holders/path_text.cpp holders/ranking.cpp holders/roots.cpp
  holders/tensors.cpp holders/types.cpp holders/unreached.cpp holders/walk.cpp)
epochalloc_add_to(preload epochalloc_python_preload hooks/preload.cpp)
target_include_directories(epochalloc_python_hooks PRIVATE include)
target_include_directories(epochalloc_python_preload PRIVATE include)
target_include_directories(epochalloc_core INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
install(DIRECTORY include/ TYPE INCLUDE)

option(EPOCHALLOC_BUILD_EXTENSION "Build the Python extension module, as pip does" OFF)
if(SKBUILD OR EPOCHALLOC_BUILD_EXTENSION)
  add_subdirectory(extension)
endif()
