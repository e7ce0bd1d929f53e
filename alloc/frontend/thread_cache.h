// What one thread allocates from and frees into, with no lock and no atomic read-modify-write.
#pragma once

#include <atomic>

#include "alloc/frontend/arena.h"
#include "alloc/frontend/open_epochs.h"
#include "alloc/frontend/sampling_state.h"

namespace epochalloc {

// Free blocks of one size, newest first. All zeros is a bin that takes nothing, so the first free
// into it goes down the slow path, which activates it.
struct Bin {
  FreeBlock* head = nullptr;
  uint32_t reciprocal = 0;  // of a slab bin's size, to tell a block's start from its interior
  uint16_t room = 0;
  uint16_t capacity = 0;

  EPOCHALLOC_INLINE void push(void* block) {
    FreeBlock* const older = head;
    head = static_cast<FreeBlock*>(block);
    --room;
    static_cast<FreeBlock*>(block)->next = older;
  }

  EPOCHALLOC_INLINE void* pop() {
    FreeBlock* const block = head;
    head = block->next;
    ++room;
    return block;
  }
};

// Bins for birth-order blocks follow the slab bins, by length. There is one for each length that a
// bad pointer could seem to have, though those past the real limit are never activated.
constexpr size_t birth_bin(size_t granules) { return kBinCount + granules; }
inline constexpr size_t kAllBinCount = birth_bin(kWordBits) + 1;

constexpr bool is_birth_bin(size_t bin) { return bin >= kBinCount; }
constexpr size_t block_bytes_of(size_t bin) {
  return is_birth_bin(bin) ? (bin - kBinCount) * kGranuleBytes : class_of_bin(bin).bytes;
}
constexpr Domain block_domain_of(size_t bin) {
  return is_birth_bin(bin) ? Domain::kPython : domain_of_bin(bin);
}

// Another thread may empty a cache while its owner sleeps. The owner sets `busy` and then reads
// `size_limit`; the other thread zeroes `size_limit`, runs a barrier on every thread, and then
// reads `busy`. One of them must see the other's store, and the owner pays for two plain stores.
struct alignas(kCacheLineBytes) ThreadCache {
  static constexpr size_t kOpen = kLargestSlabBlock + 1;

  std::atomic<bool> busy{false};
  std::atomic<size_t> size_limit{0};  // the fast path serves sizes below it; 0 closes the cache
  int64_t bytes_until_sample = 0;     // the fast path gives way once this would go negative
  Filler filler;
  Bin bins[kAllBinCount];

  // The rest of what the handshake guards.
  Bitmap<kAllBinCount> active_bins;
  int64_t unreported_bytes[kDomainCount] = {};  // taken from the heap, and not yet in its totals
  size_t flushed_bytes = 0;                     // since it was last emptied
  size_t birth_streak_bytes = 0;  // claimed in birth-order pages since blocks last went back
  ArenaChoice choice;

  Relaxed<bool> holds_blocks;          // false from being emptied until the owner's next slow path
  std::atomic<bool> abandoned{false};  // its thread has gone, but could not retire it
  OpenEpochs epochs;
  Relaxed<uint64_t> epochs_ended;  // by whichever thread has owned the cache
  SamplingState sampling;

  ThreadCache* next = nullptr;        // in the registry; set before the cache is published
  ThreadCache* next_spare = nullptr;  // the registry's lock guards this and the two flags
  bool owned = false;
  bool whole_at_fork = false;

  // Returns `size_limit`. Unless that is 0, the owner may use the cache until leave().
  EPOCHALLOC_INLINE size_t enter() {
    busy.store(true, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    return size_limit.load(std::memory_order_acquire);
  }
  EPOCHALLOC_INLINE void leave() { busy.store(false, std::memory_order_release); }
};

}  // namespace epochalloc
