# What `cmake --install` puts in a prefix, for find_package(epochalloc).
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/epochalloc)

# A program may name no symbol of the override's, and --as-needed would then drop the library.
# Link options also come before every library on the command line, so this malloc is found first.
target_link_options(epochalloc_malloc INTERFACE
  "LINKER:--push-state,--no-as-needed,$<TARGET_FILE:epochalloc::malloc>,--pop-state")

install(TARGETS epochalloc_core epochalloc_malloc epochalloc_torch EXPORT epochalloc)
install(TARGETS epochalloc_diagnosis LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
# It has the core's SONAME, so ldconfig would make it the core of every program if it saw it.
install(TARGETS epochalloc_preload LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/epochalloc)
install(DIRECTORY alloc/include/ torch_hook/include/ TYPE INCLUDE)
install(FILES torch_hook/allocator/allocator.cpp DESTINATION ${CMAKE_INSTALL_DATADIR}/epochalloc)

install(EXPORT epochalloc NAMESPACE epochalloc:: FILE epochallocConfig.cmake
  DESTINATION ${package_dir})
write_basic_package_version_file(epochallocConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/epochallocConfigVersion.cmake DESTINATION ${package_dir})
