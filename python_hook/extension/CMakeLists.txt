find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

Python_add_library(epochalloc_extension MODULE WITH_SOABI epoch.cpp interrupt.cpp marks.cpp module.cpp
  ../pacer/collector.cpp ../pacer/free_lists.cpp ../pacer/pacer.cpp)
target_sources(epochalloc_extension PRIVATE ../sharing/at_exit.cpp ../sharing/share.cpp)
target_link_libraries(epochalloc_extension PRIVATE epochalloc::core pthread ${CMAKE_DL_LIBS})
target_include_directories(epochalloc_extension PRIVATE
  ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/torch_hook/include)
target_compile_options(epochalloc_extension PRIVATE
  -fvisibility=hidden -fno-exceptions -fno-rtti -fno-plt)
target_link_options(epochalloc_extension PRIVATE -static-libgcc LINKER:--as-needed)
set_target_properties(epochalloc_extension PROPERTIES
  OUTPUT_NAME _native INSTALL_RPATH "$ORIGIN/lib")

# One wheel serves every CPython that has a stable ABI. A free-threaded build gets its own.
if(SKBUILD_SABI_COMPONENT)
  target_compile_definitions(epochalloc_extension PRIVATE Py_LIMITED_API=0x030A0000)
  set_target_properties(epochalloc_extension PROPERTIES SUFFIX .abi3.so)
endif()

# What pyproject.toml builds and installs. A plain `cmake --install` leaves it out.
add_custom_target(epochalloc_wheel)
add_dependencies(epochalloc_wheel epochalloc_extension epochalloc_preload epochalloc_diagnosis)
install(TARGETS epochalloc_extension
  LIBRARY DESTINATION epochalloc COMPONENT wheel EXCLUDE_FROM_ALL)
install(PROGRAMS $<TARGET_FILE:epochalloc_core> $<TARGET_FILE:epochalloc_preload>
  $<TARGET_FILE:epochalloc_diagnosis>
  DESTINATION epochalloc/lib COMPONENT wheel EXCLUDE_FROM_ALL)
install(FILES ../startup/epochalloc.pth ../startup/epochalloc.start ../startup/_epochalloc_startup.py
  DESTINATION . COMPONENT wheel EXCLUDE_FROM_ALL)
