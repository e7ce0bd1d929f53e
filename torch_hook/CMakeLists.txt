epochalloc_add_to(core epochalloc_torch_takeover
  takeover/elf_object.cpp takeover/install.cpp takeover/replacements.cpp)
epochalloc_add_to(preload epochalloc_torch_interpose takeover/interpose.cpp)
target_include_directories(epochalloc_torch_takeover PRIVATE include)
target_include_directories(epochalloc_core INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)

# The c10::Allocator is shipped as source. Whoever links this target also links their own torch.
add_library(epochalloc_torch INTERFACE)
add_library(epochalloc::torch ALIAS epochalloc_torch)
set_target_properties(epochalloc_torch PROPERTIES EXPORT_NAME torch)
target_sources(epochalloc_torch INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/allocator/allocator.cpp>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_DATADIR}/epochalloc/allocator.cpp>)
target_compile_features(epochalloc_torch INTERFACE cxx_std_17)
target_link_libraries(epochalloc_torch INTERFACE epochalloc_core)
