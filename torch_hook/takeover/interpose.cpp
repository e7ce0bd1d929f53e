// In the preload library, these come before libc10's definitions in every symbol search.
#include <epochalloc/epochalloc.h>

#include "torch_hook/takeover/replacements.h"

namespace c10 {

EPOCHALLOC_API void* alloc_cpu(size_t size) { return epochalloc::takeover::alloc_cpu(size); }
EPOCHALLOC_API void free_cpu(void* block) { epochalloc::takeover::free_cpu(block); }

}  // namespace c10
