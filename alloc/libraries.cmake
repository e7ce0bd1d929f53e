# The shared libraries. Folders add their code to them with epochalloc_add_to().
#
#   epochalloc_core     libepochalloc.so.1: the heap, the C interface, and the dormant hooks.
#   epochalloc_preload  The core, the malloc override and start-up code in one file. It has the
#                       core's SONAME, so that when preloaded it also stands in for the core, and
#                       the process has one heap.
#   epochalloc_malloc   The malloc override alone, over the core, for programs that link it.
#   epochalloc_diagnosis  Judges records. The core loads it when it is asked, by a name that has the
#                       release in it, so a process never loads that of another release.

# What code inside the libraries is built with: no C++ runtime, and nothing that calls malloc.
add_library(epochalloc_internal INTERFACE)
target_include_directories(epochalloc_internal INTERFACE
  ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/alloc/include)
target_compile_options(epochalloc_internal INTERFACE
  -fvisibility=hidden $<$<NOT:$<BOOL:$<TARGET_PROPERTY:HAS_EXCEPTIONS>>>:-fno-exceptions>
  -fno-rtti -fno-threadsafe-statics -fno-plt
  -fno-builtin-malloc -fno-builtin-calloc -fno-builtin-realloc -fno-builtin-free
  -fasynchronous-unwind-tables -ffunction-sections -fdata-sections -U_GLIBCXX_ASSERTIONS)

foreach(name core preload malloc)
  add_library(epochalloc_${name} SHARED)
  target_link_libraries(epochalloc_${name} PRIVATE
    $<BUILD_INTERFACE:epochalloc_internal> ${CMAKE_DL_LIBS} pthread)
  # Blocks outlive dlclose, so the libraries are never unloaded.
  target_link_options(epochalloc_${name} PRIVATE -static-libgcc
    LINKER:--as-needed LINKER:--gc-sections LINKER:-z,defs LINKER:-z,now LINKER:-z,nodelete)
  target_include_directories(epochalloc_${name} INTERFACE
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/alloc/include>
    $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  set_target_properties(epochalloc_${name} PROPERTIES
    EXPORT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
endforeach()

set_target_properties(epochalloc_core PROPERTIES OUTPUT_NAME epochalloc SOVERSION 1)
set_target_properties(epochalloc_malloc PROPERTIES SOVERSION 1 INSTALL_RPATH "$ORIGIN")
set_target_properties(epochalloc_preload PROPERTIES NO_SONAME ON)
target_link_options(epochalloc_preload PRIVATE LINKER:-soname,libepochalloc.so.1)
target_link_libraries(epochalloc_malloc PUBLIC epochalloc_core)
add_library(epochalloc::core ALIAS epochalloc_core)
add_library(epochalloc::malloc ALIAS epochalloc_malloc)

# It is ordinary C++, with a private copy of the C++ runtime wherever the toolchain has one.
add_library(epochalloc_diagnosis MODULE)
check_linker_flag(CXX -static-libstdc++ EPOCHALLOC_HAS_STATIC_RUNTIME)
target_link_libraries(epochalloc_diagnosis PRIVATE ${CMAKE_DL_LIBS})
target_link_options(epochalloc_diagnosis PRIVATE LINKER:--gc-sections LINKER:-z,defs
  LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/diagnosis/exports.map
  "$<$<BOOL:${EPOCHALLOC_HAS_STATIC_RUNTIME}>:-static-libstdc++;-static-libgcc>")
set_target_properties(epochalloc_diagnosis PROPERTIES
  OUTPUT_NAME epochalloc_diagnosis-${PROJECT_VERSION} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

# epochalloc_add_to(<core|preload|diagnosis> <name> <source>...) makes the object library <name>.
# What is added to the core is also in the preload library.
function(epochalloc_add_to library name)
  add_library(${name} OBJECT ${ARGN})
  target_link_libraries(${name} PRIVATE epochalloc_internal)
  target_sources(epochalloc_${library} PRIVATE $<TARGET_OBJECTS:${name}>)
  if(library STREQUAL "core")
    target_sources(epochalloc_preload PRIVATE $<TARGET_OBJECTS:${name}>)
  elseif(library STREQUAL "diagnosis")
    set_target_properties(${name} PROPERTIES HAS_EXCEPTIONS ON)
  endif()
endfunction()
