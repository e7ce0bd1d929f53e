// The process's one heap, as the hooks and the malloc override call it.
#pragma once

#include "alloc/heap/fast_path.h"
#include "alloc/heap/heap.h"

#pragma GCC visibility push(hidden)
namespace epochalloc::process {

extern constinit HeapTables tables;

// Never null: without a heap, or under EPOCHALLOC_CHECK=1, it points at one that is always closed.
// It is a single pointer because initial-exec storage is scarce, and any other would call malloc.
[[gnu::tls_model("initial-exec")]] extern constinit thread_local ThreadHeap* fast_heap;

using ForeignFree = void (*)(void*);

// `caller` is the return address of the public function.
// `size` is a multiple of `alignment`, if that is over a granule.
void* allocate_slowly(size_t size, Domain domain, size_t alignment, const void* caller);
void* allocate_slowly(BlockRequest request, const void* caller);
void deallocate_slowly(void* block, ForeignFree foreign, const void* caller);
void* reallocate_slowly(void* block, size_t size, const void* caller);

// Each of these returns null and sets ENOMEM on failure. Size 0 gives a unique block.

template <Domain D>
EPOCHALLOC_INLINE void* allocate(size_t size) {
  if (void* block = try_allocate(*fast_heap, D, size)) [[likely]] {
    return block;
  }
  return allocate_slowly(size, D, kGranuleBytes, __builtin_return_address(0));
}

EPOCHALLOC_INLINE void* allocate_zeroed(Domain domain, size_t size) {
  if (void* block = try_allocate(*fast_heap, domain, size)) [[likely]] {
    // Hiding the size's bound keeps the compiler from a string instruction that is slow to start.
    return __builtin_memset(block, 0, opaque(size));
  }
  return allocate_slowly({.domain = domain, .size = size, .zeroed = true},
                         __builtin_return_address(0));
}

// `alignment` is a power of two.
EPOCHALLOC_INLINE void* allocate_aligned(Domain domain, size_t size, size_t alignment) {
  if (alignment <= kMostPaddedAlignment && size - 1 < kMaxBlockBytes) {
    size = round_up(size, alignment);
    void* block = alignment <= kPageBytes ? try_allocate(*fast_heap, domain, size) : nullptr;
    if (block != nullptr) return block;
    return allocate_slowly(size, domain, alignment, __builtin_return_address(0));
  }
  return allocate_slowly({domain, size, alignment}, __builtin_return_address(0));
}

// Frees a block of any domain; `Likely` only orders the tests. Null is ignored, and any other
// pointer from outside the heap goes to `foreign`.
template <Domain Likely>
EPOCHALLOC_INLINE void deallocate(void* block, ForeignFree foreign) {
  if (try_free(*fast_heap, Likely, tables.map.tag(address_of(block)), block)) [[likely]] {
    return;
  }
  deallocate_slowly(block, foreign, __builtin_return_address(0));
}

EPOCHALLOC_INLINE bool owns(const void* block) {
  return !tables.map.tag(address_of(block)).empty() ||
         tables.map.region(address_of(block)) != nullptr;
}

// For a pointer that the heap does not own. Stops the process if the heap has unmapped it.
void expect_foreign(const void* block);

// The block is the heap's, and keeps its domain, of which `likely` is a guess. Size 0 gives a
// minimal block. On failure the block stays valid.
EPOCHALLOC_INLINE void* reallocate(Domain likely, void* block, size_t size) {
  const Tag tag = tables.map.tag(address_of(block));
  const std::optional<BlockInfo> info = describe(tag, address_of(block));
  if (info && info->is_small() && info->domain == likely && !tag.sampled()) [[likely]] {
    const size_t usable_bytes = info->usable_bytes;
    if (fits_snugly(size, usable_bytes)) return block;
    if (void* moved = try_allocate(*fast_heap, likely, size)) {
      __builtin_memcpy(moved, block, opaque(std::min(size, usable_bytes)));
      if (!try_free(*fast_heap, likely, tag, block))
        deallocate_slowly(block, nullptr, __builtin_return_address(0));
      return moved;
    }
  }
  return reallocate_slowly(block, size, __builtin_return_address(0));
}

// Of a block from the heap or from the system's malloc; 0 for null.
size_t usable_size(void* block);

// False under EPOCHALLOC_DISABLE=1, when allocations go to the system's malloc.
bool enabled();
// False in a copy of the library whose exported names another copy has taken.
bool is_primary();

}  // namespace epochalloc::process
#pragma GCC visibility pop
