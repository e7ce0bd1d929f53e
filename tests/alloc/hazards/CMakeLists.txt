# pytest builds these programs. The target only lists them for the linters.
add_library(hazard_programs OBJECT EXCLUDE_FROM_ALL busy_worker.c double_free.c
  doubles_two_buffers.c fork_at_each_step.c fork_in_handler.c freed_as_it_is.c grows_and_blocks.c
  old_filter.c reused_descriptors.c threads_at_once.c)
target_include_directories(hazard_programs PRIVATE ${PROJECT_SOURCE_DIR}/alloc/include)
