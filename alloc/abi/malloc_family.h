// The meanings of malloc, calloc, realloc and free, shared by the C interface and the override.
#pragma once

#include <cerrno>

#include "alloc/process/entry.h"
#include "alloc/process/system_malloc.h"

namespace epochalloc::process {

EPOCHALLOC_INLINE void* c_malloc(size_t size) { return allocate<Domain::kMalloc>(size); }

EPOCHALLOC_INLINE void c_free(void* block) { deallocate<Domain::kMalloc>(block, system_free); }

EPOCHALLOC_INLINE void* c_calloc(size_t count, size_t size) {
  size_t bytes = 0;
  if (__builtin_mul_overflow(count, size, &bytes)) bytes = SIZE_MAX;
  return allocate_zeroed(Domain::kMalloc, bytes);
}

EPOCHALLOC_INLINE void* c_realloc(void* block, size_t size) {
  if (block == nullptr) return c_malloc(size);
  if (!owns(block)) return system_reallocate(block, size);
  if (size != 0) return reallocate(Domain::kMalloc, block, size);
  c_free(block);
  return nullptr;
}

EPOCHALLOC_INLINE void* c_aligned(size_t size, size_t alignment) {
  return allocate_aligned(Domain::kMalloc, size, alignment);
}

}  // namespace epochalloc::process
