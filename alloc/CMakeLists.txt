# One folder a layer, lowest first: base, os, pages, heap, compat, format, sampling, record, process,
# abi and override. A file includes only from its own layer and lower ones. diagnosis/ is a library
# of its own, which knows only base, os and format.
epochalloc_add_to(core epochalloc_heap
  base/lock.cpp base/report.cpp base/settings.cpp base/values.cpp
  os/file_thread.cpp os/files.cpp os/gvisor.cpp os/huge_page_mode.cpp os/lines.cpp os/os.cpp
  pages/fill_watch.cpp pages/mappings.cpp pages/page_map.cpp pages/page_pool.cpp
  pages/page_regions.cpp pages/page_release.cpp pages/region.cpp
  heap/checking.cpp heap/heap.cpp heap/ledger.cpp heap/quarantine.cpp
  heap/recount.cpp heap/runs.cpp heap/scavenger.cpp heap/slab.cpp
  heap/small_blocks.cpp heap/slab_pool.cpp heap/thread_registry.cpp)

epochalloc_add_to(core epochalloc_host
  os/cgroup.cpp os/limit_watch.cpp compat/other_malloc.cpp compat/other_malloc_watch.cpp
  compat/ucx_watch.cpp)

epochalloc_add_to(core epochalloc_recording
  os/footprint.cpp sampling/modules.cpp sampling/native_frames.cpp
  sampling/sample_table.cpp sampling/sampler.cpp sampling/stack_table.cpp record/copy_watch.cpp
  sampling/history.cpp record/mapping_watch.cpp record/publisher.cpp record/recorder.cpp
  record/snapshot_file.cpp)
# Any unwinder but libgcc's takes the loader's lock, and inside malloc that could deadlock.
if("gcc" IN_LIST CMAKE_CXX_IMPLICIT_LINK_LIBRARIES)
  target_compile_definitions(epochalloc_recording PRIVATE EPOCHALLOC_UNWINDER_IS_LOCK_FREE)
endif()

# The way in for blocks and epochs. The heap's tests drive it too.
epochalloc_add_to(core epochalloc_entry
  process/attribution.cpp process/entry.cpp abi/epochs.cpp process/message_limit.cpp process/meter.cpp
  record/costs.cpp record/labels.cpp process/runtime.cpp)

epochalloc_add_to(core epochalloc_process
  process/background.cpp abi/c_api.cpp abi/diagnosis_api.cpp process/fork.cpp
  process/stats.cpp process/holders.cpp process/host.cpp process/limit_warning.cpp
  process/observer.cpp process/system_malloc.cpp)
target_compile_definitions(epochalloc_process PRIVATE EPOCHALLOC_VERSION="${PROJECT_VERSION}"
  EPOCHALLOC_DIAGNOSIS_FILE="$<TARGET_FILE_NAME:epochalloc_diagnosis>")

epochalloc_add_to(diagnosis epochalloc_judging
  diagnosis/advice.cpp diagnosis/answers.cpp diagnosis/costs.cpp diagnosis/family.cpp
  diagnosis/for_c.cpp
  diagnosis/reading.cpp diagnosis/sites.cpp diagnosis/symbols.cpp diagnosis/text.cpp
  diagnosis/trend.cpp diagnosis/verdict.cpp diagnosis/wording.cpp)
# It runs seldom, and compiles in half the time like this.
target_compile_options(epochalloc_judging PRIVATE -O1)

set(override_sources
  override/atfork.cpp override/malloc.cpp override/malloc_info.cpp override/namespaces.cpp
  override/exit.cpp override/limits.cpp override/new.cpp)
# It declares mallinfo() with types of its own, which clash with <malloc.h>.
set_source_files_properties(override/malloc_info.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# Clang would otherwise inline one operator into another, past a program's replacement of it.
set(override_options -fsemantic-interposition -fno-builtin -fsized-deallocation)

epochalloc_add_to(preload epochalloc_override ${override_sources} process/startup.cpp)
target_compile_definitions(epochalloc_override PRIVATE EPOCHALLOC_WITH_CORE)
target_compile_options(epochalloc_override PRIVATE ${override_options})

add_library(epochalloc_linked_override OBJECT ${override_sources})
target_link_libraries(epochalloc_linked_override PRIVATE epochalloc_internal)
target_compile_options(epochalloc_linked_override PRIVATE ${override_options})
target_sources(epochalloc_malloc PRIVATE $<TARGET_OBJECTS:epochalloc_linked_override>)
