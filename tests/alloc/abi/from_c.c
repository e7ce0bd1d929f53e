/* The C interface as a strict C99 compiler sees it. */
#include <epochalloc/epochalloc.h>

/* The live bytes that one block of `size` adds, within an epoch that C begins and ends. */
uint64_t live_bytes_added_from_c(size_t size) {
  epochalloc_stats before = {.size = sizeof before};
  epochalloc_stats after = {.size = sizeof after};
  epochalloc_epoch epoch = epochalloc_epoch_begin(epochalloc_label_of("c", 1));
  epochalloc_get_stats(&before);
  void* block = epochalloc_allocate(EPOCHALLOC_DOMAIN_TORCH, size, 64);
  epochalloc_epoch_end(&epoch);
  epochalloc_get_stats(&after);
  epochalloc_free(block);
  return after.live_bytes - before.live_bytes;
}
