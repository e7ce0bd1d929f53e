/* A library that links the installed core, for loading into a Python process. */
#include <epochalloc/torch.h>

void* linked_allocate(size_t size) {
  return epochalloc_allocate(EPOCHALLOC_DOMAIN_TORCH, size, 64);
}

uint64_t linked_torch_bytes(void) {
  epochalloc_stats stats = {.size = sizeof stats};
  epochalloc_get_stats(&stats);
  return stats.domain_live_bytes[EPOCHALLOC_DOMAIN_TORCH];
}
