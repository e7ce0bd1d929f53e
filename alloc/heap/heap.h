// One whole heap, and the place to start reading.
//
//   malloc, PyMem, alloc_cpu                                          process/entry.h
//     try_allocate          a slot of the current slab                fast_path.h
//     Heap::try_refill      the next slab or run that it owns
//     Heap::allocate
//       SmallBlocks::allocate     a slab from the SlabPool, or a new one from the run cache
//       Heap::allocate_pages                                          runs.cpp
//         PagePool::take          pages: cached ones first            pages/page_pool.cpp
//         Mappings::create        a block that glibc would map        pages/mappings.cpp
//   free                                                              process/entry.h
//     try_free              clears a bit in a slab that it owns       fast_path.h
//     Heap::try_pass_on     to the slab's owner, or to the run cache
//     Heap::deallocate
//       SmallBlocks::free         adopts the slab
//         hand_over               past a cap: empty pages to the PageHeap, others to the SlabPool
//       Scavenger::after_free
//   the end of an epoch, or a tick of the timer                       scavenger.cpp
//     PagePool::release     madvise, with no lock held                pages/page_release.cpp
#pragma once

#include "alloc/heap/quarantine.h"
#include "alloc/heap/scavenger.h"

namespace epochalloc {

// The parts of a heap that are large, and all zeros when it is new.
struct HeapTables {
  SlabPool slabs;
  Quarantine quarantine;
  PageMap map;
};

struct BlockRequest {
  Domain domain = Domain::kMalloc;
  size_t size = 0;
  size_t alignment = kGranuleBytes;  // a power of two
  bool zeroed = false;
};

// Up to this alignment a block's size is a multiple of it, so that neighbours are aligned too.
inline constexpr size_t kMostPaddedAlignment = 64 * kKiB;

struct BlockInfo {
  Domain domain;
  size_t usable_bytes;
  Tag::Kind kind;

  bool is_small() const { return kind == Tag::Kind::kSlab; }
};

// The size that a run gets when realloc must move it. The extra eighth keeps a series of small
// growths from taking quadratic time.
constexpr size_t size_to_grow_into(size_t old_bytes, size_t size) {
  return std::max(size, round_up(old_bytes + old_bytes / 8, kPageBytes));
}

// Whether realloc to `size` can leave a small block in place: it fits and wastes under a quarter.
constexpr bool fits_snugly(size_t size, size_t usable_bytes) {
  return size <= usable_bytes && 4 * (size + kGranuleBytes) > 3 * usable_bytes;
}

// None if no live block starts there. Any thread may ask about a block that it holds.
EPOCHALLOC_INLINE std::optional<BlockInfo> describe(Tag tag, Address block, bool or_dead = false) {
  const Tag::Kind kind = tag.kind();
  if (kind == Tag::Kind::kSlab) {
    const SizeClass& size_class = class_of_bin(tag.bin());
    const auto offset = static_cast<uint32_t>(tag.offset_in_slab(block));
    if (divides(size_class.reciprocal, offset) &&
        (or_dead || Slab::of(tag)->is_live(size_class.slot_at(offset)))) {
      return BlockInfo{domain_of_bin(tag.bin()), size_class.bytes, kind};
    }
  } else if ((kind == Tag::Kind::kRun || kind == Tag::Kind::kMapping) && block % kPageBytes == 0) {
    return BlockInfo{tag.run_domain(), tag.run_pages() * kPageBytes, kind};
  }
  return std::nullopt;
}

struct Ledger {
  size_t domain_live_bytes[kDomainCount];
  size_t live_bytes;
  size_t cached_bytes;
  size_t fragmented_bytes;
  size_t metadata_bytes;
  size_t resident_bytes;
  size_t peak_live_bytes;
  size_t peak_resident_bytes;
  uint64_t epochs_ended;
};

// The slow paths. A ThreadHeap argument must be the calling thread's own.
// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): the shared counts have a cache line
class Heap {
 public:
  constexpr Heap(Os& os, HeapTables& tables)
      : pages_(os, tables.map),
        slabs_(tables.slabs),
        blocks_(pages_, slabs_),
        threads_(os, pages_, blocks_),
        scavenger_(os, pages_, blocks_, threads_),
        quarantine_(tables.quarantine) {}

  void configure(const Settings& settings);

  // Like the fast paths, these take no lock, and return null or false if they cannot finish.
  void* try_refill(ThreadHeap& thread, Domain domain, size_t size, size_t alignment);
  bool try_pass_on(ThreadHeap& thread, Tag tag, void* block);

  // Null if memory is exhausted, or the size is absurd.
  void* allocate(ThreadHeap& thread, BlockRequest request);
  // The block is in this heap. A thread that has no heap of its own may pass null.
  void deallocate(ThreadHeap* thread, void* block);
  // The block is in this heap, and keeps its domain. On failure it is left as it was.
  void* reallocate(ThreadHeap& thread, void* block, size_t size);

  // `or_dead` also accepts a small block that was just freed, as `id(bytes(9))` would pass.
  std::optional<BlockInfo> describe(const void* block, bool or_dead = false) const {
    return epochalloc::describe(pages_.map().tag(address_of(block)), address_of(block), or_dead);
  }

  // True under EPOCHALLOC_CHECK=1, in which case callers must not use the fast paths.
  bool checking() const { return checking_.get(); }
  // Stops the process if a block in quarantine has been written to.
  void verify_freed_blocks();
  void empty_quarantine();

  // Exact only while no other thread is allocating or freeing.
  Ledger ledger();
  // Off by what threads other than `own` have not yet reported.
  int64_t rough_live_bytes(const ThreadHeap* own) const {
    return reported_live_bytes_.get() + (own != nullptr ? own->unreported_live_bytes() : 0);
  }
  // Walks every page, and asserts that the bitmaps agree with the ledger. No other thread may be in
  // the heap. It does nothing unless assertions are compiled in.
  void recount();
  std::array<PoolLock*, 1 + kPoolCount> pool_locks() {
    return {&slabs_.lock(), &pages_.pool(kSmallPool).lock(), &pages_.pool(kLargePool).lock()};
  }

  enum class Fork : uint8_t {
    kAmongThreads,
    kAlone,        // the only thread: as in glibc, the heap is not locked
    kInterrupting  // from a signal handler that interrupted a heap call, which will resume
  };
  void lock_for_fork(ThreadHeap* own, Fork fork);
  void unlock_after_fork(ThreadHeap* own, Fork fork, bool in_child);

  constexpr PageHeap& pages() { return pages_; }
  ThreadRegistry& threads() { return threads_; }
  Scavenger& scavenger() { return scavenger_; }

 private:
  BlockInfo describe_or_stop(const void* block) const;
  BlockInfo describe_live(const void* block) const;
  void count(ThreadHeap* thread, Domain domain, size_t from_bytes, size_t to_bytes);
  void* allocate_small(ThreadHeap& thread, size_t bin);
  void give_back(ThreadHeap* thread, void* block, BlockInfo info);
  void hold_back(ThreadHeap* thread, void* block, BlockInfo info);
  void let_go(ThreadHeap* thread, void* block);

  // In runs.cpp.
  Grant take_pages(ThreadHeap& thread, size_t pool, PageRequest request);
  Grant take_for_cache(ThreadHeap& thread, PageRequest request);
  Grant take_run(ThreadHeap& thread, PageRequest request);
  Grant take_from_any_pool(ThreadHeap& thread, PageRequest request);
  void* allocate_pages(ThreadHeap& thread, BlockRequest block);
  void* allocate_mapping(ThreadHeap& thread, BlockRequest request, size_t bytes);
  void* hand_out(ThreadHeap& thread, Domain domain, Extent block, Tag::Kind kind);
  void zero(Extent pages);
  void free_pages(ThreadHeap* thread, Extent run, Tag::Kind kind);
  void* resize_pages(ThreadHeap& thread, void* block, BlockInfo info, size_t size);
  void* resize_in_place(ThreadHeap* thread, void* block, BlockInfo info, size_t bytes);
  void* allocate_roomily(ThreadHeap& thread, BlockInfo outgrown, size_t size);
  void* move_long_run(ThreadHeap& thread, void* block, BlockInfo info, size_t size);

  PageHeap pages_;
  SlabPool& slabs_;
  SmallBlocks blocks_;
  ThreadRegistry threads_;
  Scavenger scavenger_;
  Quarantine& quarantine_;
  Relaxed<bool> checking_;
  Relaxed<size_t> peak_resident_bytes_;

  // Each thread heap counts its own live bytes, and adds them here in steps so the peak is known.
  alignas(kCacheLineBytes) Relaxed<int64_t> reported_live_bytes_;
  Relaxed<int64_t> peak_live_bytes_;
  Relaxed<int64_t> heapless_live_bytes_[kDomainCount];
  PoolLock* interrupted_lock_ = nullptr;  // one that the forking thread held already
};

}  // namespace epochalloc
