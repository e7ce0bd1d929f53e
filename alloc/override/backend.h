// What the override calls. In the preload library that is the heap's inline fast path. As a library
// of its own it calls the core's C interface, so it shares no layout with another file.
#pragma once

#include "alloc/process/private_api.h"

#if defined(EPOCHALLOC_WITH_CORE)

#include "alloc/abi/malloc_family.h"

namespace epochalloc::backend {

using process::c_aligned;
using process::c_calloc;
using process::c_free;
using process::c_malloc;
using process::c_realloc;

}  // namespace epochalloc::backend

#else

#include "alloc/base/layout.h"

namespace epochalloc::backend {

EPOCHALLOC_INLINE void* c_malloc(size_t size) { return epochalloc_malloc(size); }
EPOCHALLOC_INLINE void c_free(void* block) { epochalloc_free(block); }
EPOCHALLOC_INLINE void* c_calloc(size_t count, size_t size) {
  return epochalloc_calloc(count, size);
}
EPOCHALLOC_INLINE void* c_realloc(void* block, size_t size) {
  return epochalloc_realloc(block, size);
}
EPOCHALLOC_INLINE void* c_aligned(size_t size, size_t alignment) {
  return epochalloc_allocate(EPOCHALLOC_DOMAIN_MALLOC, size, alignment);
}

}  // namespace epochalloc::backend

#endif

namespace epochalloc::backend {

template <class Function>
Function* next_function(const char* name) {
  return reinterpret_cast<Function*>(epochalloc_private_next(name));
}

}  // namespace epochalloc::backend
