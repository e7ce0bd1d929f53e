// The malloc that the process would have without epochalloc. It gets the blocks that are not ours,
// and under EPOCHALLOC_DISABLE=1 every request.
#pragma once

#include "alloc/heap/heap.h"

namespace epochalloc::process {

void* system_allocate(BlockRequest request);
void* system_reallocate(void* block, size_t size);
void system_free(void* block);
size_t system_usable_size(void* block);

// Each of those calls this, which takes the loader's lock the first time. Start-up is a better
// time.
void find_system_malloc();

}  // namespace epochalloc::process
