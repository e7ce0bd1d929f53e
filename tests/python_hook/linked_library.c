/* A native library that links libepochalloc.so.1, for a Python process to load. */
#include <epochalloc/epochalloc.h>

void* allocate_in_epoch(int size) {
  epochalloc_epoch epoch = epochalloc_epoch_begin(0);
  void* block = epochalloc_malloc((size_t)size);
  epochalloc_epoch_end(&epoch);
  return block;
}

uint64_t live_bytes(void) {
  epochalloc_stats stats = {.size = sizeof stats};
  epochalloc_get_stats(&stats);
  return stats.live_bytes;
}
