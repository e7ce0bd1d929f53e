# One folder a layer, lowest first: base, os, backend, frontend, compat, profile, api and override.
# A file includes only from its own layer and lower ones.
epochalloc_add_to(core epochalloc_heap
  base/lock.cpp base/report.cpp base/settings.cpp base/values.cpp
  os/files.cpp os/gvisor.cpp os/huge_page_mode.cpp os/lines.cpp os/os.cpp
  backend/fill_watch.cpp backend/mappings.cpp backend/page_map.cpp backend/page_pool.cpp
  backend/page_regions.cpp backend/page_release.cpp backend/region.cpp
  frontend/checking.cpp frontend/heap.cpp frontend/ledger.cpp frontend/quarantine.cpp
  frontend/recount.cpp frontend/runs.cpp frontend/scavenger.cpp frontend/slab.cpp
  frontend/small_blocks.cpp frontend/slab_pool.cpp frontend/thread_registry.cpp)

epochalloc_add_to(core epochalloc_host
  os/cgroup.cpp os/limit_watch.cpp compat/other_malloc.cpp compat/other_malloc_watch.cpp
  compat/ucx_watch.cpp)

epochalloc_add_to(core epochalloc_diagnosis
  profile/copy_watch.cpp profile/footprint.cpp
  profile/history.cpp profile/mapping_watch.cpp profile/modules.cpp
  profile/native_frames.cpp
  profile/publisher.cpp profile/recorder.cpp profile/sample_table.cpp profile/sampler.cpp
  profile/snapshot.cpp profile/stack_table.cpp
  profile/json.cpp profile/sites.cpp profile/text.cpp profile/trend.cpp
  profile/advice.cpp profile/verdict.cpp profile/walk.cpp profile/wording.cpp)
# Any unwinder but libgcc's takes the loader's lock, and inside malloc that could deadlock.
if("gcc" IN_LIST CMAKE_CXX_IMPLICIT_LINK_LIBRARIES)
  target_compile_definitions(epochalloc_diagnosis PRIVATE EPOCHALLOC_UNWINDER_IS_LOCK_FREE)
endif()

# The way in for blocks and epochs. The heap's tests drive it too.
epochalloc_add_to(core epochalloc_entry
  api/attribution.cpp api/entry.cpp api/epochs.cpp api/labels.cpp api/runtime.cpp)

epochalloc_add_to(core epochalloc_process
  api/background.cpp api/c_api.cpp api/collections.cpp api/diagnosis_api.cpp api/fork.cpp
  api/footprint_api.cpp api/holders.cpp api/host.cpp api/observer.cpp api/system_malloc.cpp)
target_compile_definitions(epochalloc_process PRIVATE EPOCHALLOC_VERSION="${PROJECT_VERSION}")

set(override_sources
  override/atfork.cpp override/malloc.cpp override/malloc_info.cpp override/namespaces.cpp
  override/exit.cpp override/limits.cpp override/new.cpp)
# It declares mallinfo() with types of its own, which clash with <malloc.h>.
set_source_files_properties(override/malloc_info.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# Clang would otherwise inline one operator into another, past a program's replacement of it.
set(override_options -fsemantic-interposition -fno-builtin -fsized-deallocation)

epochalloc_add_to(preload epochalloc_override ${override_sources} api/startup.cpp)
target_compile_definitions(epochalloc_override PRIVATE EPOCHALLOC_WITH_CORE)
target_compile_options(epochalloc_override PRIVATE ${override_options})

add_library(epochalloc_linked_override OBJECT ${override_sources})
target_link_libraries(epochalloc_linked_override PRIVATE epochalloc_internal)
target_compile_options(epochalloc_linked_override PRIVATE ${override_options})
target_sources(epochalloc_malloc PRIVATE $<TARGET_OBJECTS:epochalloc_linked_override>)
