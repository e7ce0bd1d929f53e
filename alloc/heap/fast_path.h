// The fast paths: allocation and free within the slabs that a thread owns. On anything unusual,
// including an error, they change nothing and fail, and Heap then handles the whole call.
#pragma once

#include "alloc/heap/thread_heap.h"

namespace epochalloc {

// take_block() and free_in_slab() need thread.enter() first, and leave live_bytes to the caller.

// Takes the lowest free slot in the bin's current bitmap word. Null if that word is full.
EPOCHALLOC_INLINE void* take_block(Bin& bin) {
  const uint64_t free = opaque(*bin.word ^ bin.usable);
  if (free == 0) [[unlikely]] {
    return nullptr;
  }
  const Address block = bin.base + static_cast<uint32_t>(lowest_bit(free) * bin.bytes);
  // The next allocation depends on this store, so it avoids the latency of lowest_bit() above.
  *bin.word = bin.usable ^ (free & (free - 1));
  if (block == 0) __builtin_unreachable();
  return pointer_to(block);
}

// Returns the block's bytes; 0 if no live block starts there.
EPOCHALLOC_INLINE size_t free_in_slab(ThreadHeap& thread, Tag tag, Address block) {
  Slab& slab = *Slab::of(tag);
  const auto bytes = opaque<size_t>(class_of_bin(tag.bin()).bytes);
  const auto reciprocal = opaque<uint64_t>(class_of_bin(tag.bin()).reciprocal);
  const uint64_t scaled = tag.offset_in_slab(block) * reciprocal;
  if (static_cast<uint32_t>(scaled) >= static_cast<uint32_t>(reciprocal)) [[unlikely]] {
    return 0;
  }
  uint64_t& live = slab.live.words[(scaled >> 32) / kWordBits];
  const uint64_t toggled = live ^ bit(opaque(opaque(scaled) >> 32));
  if (toggled > live) [[unlikely]] {
    return 0;
  }
  live = toggled;
  if (slab.is_full()) [[unlikely]] {
    if (--opaque(&slab)->frees_until_room == 0) thread.make_ready(slab);
  }
  if (bytes == 0) __builtin_unreachable();
  return bytes;
}

EPOCHALLOC_INLINE void* try_allocate(ThreadHeap& thread, Domain domain, size_t size) {
  if (size < thread.enter().size_limit.load(std::memory_order_acquire)) [[likely]] {
    thread.bytes_until_sample -= static_cast<int64_t>(size);
    if (thread.bytes_until_sample >= 0) [[likely]] {
      Bin& bin = *opaque(&thread.bins[bin_for(domain, size)]);
      const size_t bytes = bin.bytes;
      if (void* block = take_block(bin)) [[likely]] {
        thread.live_bytes[index_of(domain)] += static_cast<int64_t>(bytes);
        thread.leave();
        return block;
      }
    }
    opaque(&thread)->bytes_until_sample += static_cast<int64_t>(size);
  }
  thread.leave();
  return nullptr;
}

// Tests the kind, the sampled bit and the domain (the bin's top bits) with one comparison.
EPOCHALLOC_INLINE bool is_unsampled_slab(Tag tag, Domain domain) {
  static_assert(std::has_single_bit(kClassCount));
  return tag.is_unsampled(Tag::Kind::kSlab, bin_for(domain, 0), UINT8_MAX & ~(kClassCount - 1));
}

// Fails for a block of any domain other than `likely`.
EPOCHALLOC_INLINE bool try_free(ThreadHeap& thread, Domain likely, Tag tag, void* pointer) {
  if (!is_unsampled_slab(tag, likely)) [[unlikely]] {
    return false;
  }
  const Address identity = thread.enter().identity.load(std::memory_order_acquire);
  if (Slab::of(tag)->owner.load(std::memory_order_relaxed) == identity) [[likely]] {
    if (const size_t bytes = free_in_slab(thread, tag, address_of(pointer))) [[likely]] {
      thread.live_bytes[index_of(likely)] -= static_cast<int64_t>(bytes);
      thread.leave();
      return true;
    }
  }
  thread.leave();
  return false;
}

}  // namespace epochalloc
