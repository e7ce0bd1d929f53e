// Allocation and free within a thread's cache. Each declines whatever it cannot finish at once,
// errors included, and Heap then does the whole job again.
#pragma once

#include "alloc/frontend/thread_cache.h"

namespace epochalloc {

constexpr bool is_birth_size(Domain domain, size_t size) {
  return domain == Domain::kPython && size - 1 < kLargestBirthBlock;
}

// Null if the filler's hole is too short.
EPOCHALLOC_INLINE void* bump(Filler& filler, size_t granules) {
  const Address block = filler.cursor;
  const Address end = block + granules * kGranuleBytes;
  if (end > filler.limit) [[unlikely]] {
    return nullptr;
  }
  filler.cursor = end;
  BirthPage::mark_end(end);
  if (block == 0) __builtin_unreachable();
  return pointer_to(block);
}

EPOCHALLOC_INLINE void* try_allocate(ThreadCache& cache, Domain domain, size_t size) {
  void* block = nullptr;
  if (size < cache.enter()) [[likely]] {
    const int64_t until_sample = cache.bytes_until_sample - static_cast<int64_t>(size);
    if (until_sample >= 0) [[likely]] {
      if (is_birth_size(domain, size)) [[likely]] {
        Bin& bin = cache.bins[birth_bin(granules_for(size))];
        block = bin.head != nullptr ? bin.pop() : bump(cache.filler, granules_for(size));
      } else if (Bin& bin = cache.bins[bin_for(domain, size)]; bin.head != nullptr) [[likely]] {
        block = bin.pop();
      }
      if (block != nullptr) [[likely]] {
        cache.bytes_until_sample = until_sample;
      }
    }
  }
  cache.leave();
  return block;
}

// The commonest reason for try_allocate to decline, which is too long to have inline.
inline void* try_next_hole(ThreadCache& cache, size_t size) {
  void* block = nullptr;
  if (cache.enter() != 0 && cache.bytes_until_sample >= static_cast<int64_t>(size) &&
      cache.filler.seek(granules_for(size))) {
    cache.bytes_until_sample -= static_cast<int64_t>(size);
    block = bump(cache.filler, granules_for(size));
  }
  cache.leave();
  return block;
}

// A block that is already at the head of its bin is being freed twice.
EPOCHALLOC_INLINE bool try_push(Bin& bin, void* block) {
  if (bin.room == 0 || bin.head == block) [[unlikely]] {
    return false;
  }
  bin.push(block);
  return true;
}

EPOCHALLOC_INLINE bool try_free_in_slab(ThreadCache& cache, Tag tag, void* block) {
  Bin& bin = cache.bins[tag.bin()];
  const bool done = cache.enter() != 0 &&
                    divides(bin.reciprocal, tag.offset_in_slab(address_of(block))) &&
                    try_push(bin, block);
  cache.leave();
  return done;
}

EPOCHALLOC_INLINE bool try_free_in_birth_page(ThreadCache& cache, void* block) {
  Bin& bin = cache.bins[birth_bin(BirthPage::granules_at(address_of(block)))];
  const bool done = cache.enter() != 0 && try_push(bin, block);
  cache.leave();
  return done;
}

// `likely` only orders the tests.
EPOCHALLOC_INLINE bool try_free(ThreadCache& cache, Domain likely, Tag tag, void* block) {
  if (likely == Domain::kPython && tag.is_unsampled_birth()) [[likely]] {
    return try_free_in_birth_page(cache, block);
  }
  if (tag.is_unsampled_slab()) [[likely]] {
    return try_free_in_slab(cache, tag, block);
  }
  return false;
}

}  // namespace epochalloc
