// The pages that one thread allocates from and frees into, with no lock and no atomic
// read-modify-write.
#pragma once

#include <atomic>

#include "alloc/base/metering_state.h"
#include "alloc/heap/inbox.h"
#include "alloc/heap/open_epochs.h"
#include "alloc/heap/run_cache.h"
#include "alloc/heap/sampling_state.h"
#include "alloc/heap/slab.h"

namespace epochalloc {

// Where a thread's next block of one size class comes from.
struct Bin {
  static constexpr uint64_t kNoSlab = 0;

  uint64_t* word = nullptr;  // of the current slab's bitmap; or kNoSlab, which is never written
  uint64_t usable = 0;       // the slots in that word
  Address base = 0;          // of its first slot
  uint32_t bytes = 0;
  uint16_t ready = 0;  // the slab to use next, as an index of `owned`; 0 if there is none

  Slab* slab() const { return word != &kNoSlab ? Slab::of(word) : nullptr; }
  void drop_slab() {
    word = const_cast<uint64_t*>(&kNoSlab);
    usable = 0;
  }
};
static_assert(sizeof(Bin) == 32);

struct OwnedSlab {
  Address address : 48;
  Address next_ready : 16;  // in its bin's stack of slabs that have room

  Slab* get() const { return pointer_to<Slab>(address); }
};

// Another thread may flush a heap while its owner sleeps. The owner sets `busy` and then reads
// `size_limit` or `identity`; the other thread zeroes both, runs a barrier on every thread, and
// then reads `busy`. One of them must see the other's store, and the owner pays for two plain
// stores.
//
// All zeros is a heap that is closed for good.
// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): the inbox has a cache line to itself
struct alignas(kCacheLineBytes) ThreadHeap {
  // The most pages of slabs that it takes on before it hands over all but the current ones.
  static constexpr size_t kMostAcquiredPages = pages_for(1 * kMiB);
  static constexpr size_t kMostOwned = 2 + kBinCount + kMostAcquiredPages;

  // A whole word, because storing a byte made malloc and free an eighth slower on AMD's Zen 3.
  std::atomic<uint64_t> busy{0};
  std::atomic<size_t> size_limit{0};  // the fast path serves sizes below it
  std::atomic<Address> identity{0};   // its own address
  int64_t bytes_until_sample = 0;     // the fast path gives way once this would go negative
  // Allocated less freed, by the threads that have had this heap. Any thread may read it.
  int64_t live_bytes[kDomainCount] = {};
  Relaxed<uint32_t> calls;  // slow paths under way, which may be outside `busy`

  // What the handshake guards.
  Bin bins[kBinCount];
  Inbox::Batch outbox;
  RunCache runs;
  size_t owned_count = 1;  // the first entry is unused
  size_t acquired_pages = 0;
  size_t overflows = 0;  // hand-overs past a cap, since the last end of an epoch
  OwnedSlab owned[kMostOwned] = {};

  // For the owner alone.
  int64_t reported_live_bytes = 0;
  SamplingState sampling;
  MeteringState metering;

  // Hints, which any thread may read.
  Relaxed<bool> holds_pages;  // false from being flushed until the owner's next slow path
  OpenEpochs epochs;
  Relaxed<uint64_t> epochs_ended;

  ThreadHeap* next = nullptr;  // in the registry; set before the heap is published
  Relaxed<ThreadHeap*> next_spare;
  bool whole_at_fork = false;  // the registry's lock guards this and the next
  Relaxed<bool> is_lost;       // to a fork, half way through a change

  alignas(kCacheLineBytes) Inbox inbox;

  // Unless what it then reads is 0, the owner may use the heap until leave().
  EPOCHALLOC_INLINE ThreadHeap& enter() {
    busy.store(1, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    return *this;
  }
  EPOCHALLOC_INLINE void leave() { busy.store(0, std::memory_order_release); }
  bool is_open() const { return size_limit.load(std::memory_order_acquire) != 0; }
  int64_t total_live_bytes() const { return live_bytes[0] + live_bytes[1] + live_bytes[2]; }
  int64_t unreported_live_bytes() const { return total_live_bytes() - reported_live_bytes; }

  // Makes an owned slab the next that its bin will use.
  EPOCHALLOC_INLINE void make_ready(Slab& slab) {
    Bin& bin = bins[slab.bin];
    owned[slab.owned_index].next_ready = bin.ready;
    bin.ready = slab.owned_index;
  }
};
static_assert(ThreadHeap::kMostOwned < 1 << 11);

}  // namespace epochalloc
