find_package(GTest REQUIRED)

add_subdirectory(alloc)
add_subdirectory(fuzz)
add_subdirectory(torch_hook)
if(EPOCHALLOC_BUILD_EXTENSION)
  add_subdirectory(python_hook)
endif()
