# One folder a layer, lowest first. A file includes only from its own layer and those above it here.
epochalloc_add_to(core epochalloc_heap
  base/lock.cpp base/report.cpp
  os/files.cpp os/os.cpp
  settings/settings.cpp settings/values.cpp
  policy/budget.cpp
  pages/page_map.cpp pages/page_pool.cpp pages/page_regions.cpp pages/page_release.cpp
  pages/region.cpp
  arena/birth_shelves.cpp arena/slab.cpp arena/slab_shelves.cpp
  heap/cache_registry.cpp heap/checking.cpp heap/heap.cpp heap/ledger.cpp heap/quarantine.cpp
  heap/reclaimer.cpp heap/small_blocks.cpp)

epochalloc_add_to(core epochalloc_host
  host/cgroup.cpp host/limit_watch.cpp host/other_malloc.cpp host/other_malloc_watch.cpp
  host/text.cpp host/ucx_watch.cpp)

epochalloc_add_to(core epochalloc_diagnosis
  diagnosis/history.cpp diagnosis/mapping_watch.cpp diagnosis/modules.cpp
  diagnosis/native_frames.cpp
  diagnosis/publisher.cpp diagnosis/recorder.cpp diagnosis/sample_table.cpp diagnosis/sampler.cpp
  diagnosis/snapshot.cpp diagnosis/stack_table.cpp
  diagnosis/json.cpp diagnosis/sites.cpp diagnosis/text.cpp diagnosis/trend.cpp
  diagnosis/verdict.cpp diagnosis/wording.cpp)
# Any unwinder but libgcc's takes the loader's lock, and inside malloc that could deadlock.
if("gcc" IN_LIST CMAKE_CXX_IMPLICIT_LINK_LIBRARIES)
  target_compile_definitions(epochalloc_diagnosis PRIVATE EPOCHALLOC_UNWINDER_IS_LOCK_FREE)
endif()

epochalloc_add_to(core epochalloc_process
  process/c_api.cpp process/diagnosis_api.cpp process/entry.cpp process/fork.cpp process/host.cpp
  process/idle_thread.cpp process/labels.cpp process/observer.cpp process/runtime.cpp
  process/system_malloc.cpp)
target_compile_definitions(epochalloc_process PRIVATE EPOCHALLOC_VERSION="${PROJECT_VERSION}")

set(override_sources
  override/atfork.cpp override/malloc.cpp override/malloc_info.cpp override/namespaces.cpp
  override/exit.cpp override/new.cpp)
# Clang would otherwise inline one operator into another, past a program's replacement of it.
set(override_options -fsemantic-interposition -fno-builtin -fsized-deallocation)

epochalloc_add_to(preload epochalloc_override ${override_sources} process/startup.cpp)
target_compile_definitions(epochalloc_override PRIVATE EPOCHALLOC_WITH_CORE)
target_compile_options(epochalloc_override PRIVATE ${override_options})

add_library(epochalloc_linked_override OBJECT ${override_sources})
target_link_libraries(epochalloc_linked_override PRIVATE epochalloc_internal)
target_compile_options(epochalloc_linked_override PRIVATE ${override_options})
target_sources(epochalloc_malloc PRIVATE $<TARGET_OBJECTS:epochalloc_linked_override>)
