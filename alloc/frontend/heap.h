// One whole heap, and the place to start reading.
//
//   malloc, PyMem, alloc_cpu                                          api/entry.h
//     try_allocate          a slot of the current slab, or a bump     fast_path.h
//     Heap::try_refill      the next slab, hole or run that it owns
//     Heap::allocate
//       SmallBlocks::allocate     a span from the SpanPool, or a new one from the run cache
//       PageHeap::take            pages: cached ones first            backend/page_pool.cpp
//         Scavenger::after_growth
//   free                                                              api/entry.h
//     try_free              clears a bit in a span that it owns       fast_path.h
//     Heap::try_cache_run
//     Heap::deallocate
//       SmallBlocks::free         adopts the span, or posts the block to its owner's Inbox
//         hand_over               past a cap: empty pages to the PageHeap, others to the SpanPool
//       Scavenger::after_free
//   the end of an epoch, or a tick of the background thread           scavenger.cpp
//     Retention::update     how much to keep                          backend/retention_rule.h
//     PagePool::release     madvise, with no lock held                backend/page_release.cpp
#pragma once

#include "alloc/frontend/quarantine.h"
#include "alloc/frontend/scavenger.h"

namespace epochalloc {

// The parts of a heap that are large, and all zeros when it is new.
struct HeapTables {
  SpanPool spans;
  Quarantine quarantine;
  PageMap map;
};

struct BlockRequest {
  Domain domain = Domain::kMalloc;
  size_t size = 0;
  size_t alignment = kGranuleBytes;  // a power of two
  bool zeroed = false;
};

struct BlockInfo {
  Domain domain;
  size_t usable_bytes;
  Tag::Kind kind;

  bool is_small() const { return kind == Tag::Kind::kSlab || kind == Tag::Kind::kBump; }
};

// Python objects and tensors are filled when they are made; malloc's buffers often are not.
constexpr Touch touch_of(Domain domain) {
  return domain == Domain::kMalloc ? Touch::kUnknown : Touch::kDense;
}

// Whether a small block that is resized to `size` may as well stay as it is.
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
  } else if (kind == Tag::Kind::kBump) {
    const size_t granules =
        BumpPage::of(block)->live_granules_at(BumpPage::granule_of(block), or_dead);
    if (granules != 0) return BlockInfo{Domain::kPython, granules * kGranuleBytes, kind};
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

// These are the slow paths. A thread heap that is passed in is the caller's own.
class Heap {
 public:
  constexpr Heap(Os& os, HeapTables& tables)
      : pages_(os, tables.map),
        spans_(tables.spans),
        blocks_(pages_, spans_),
        threads_(os, pages_, blocks_),
        scavenger_(os, pages_, blocks_, threads_),
        quarantine_(tables.quarantine),
        os_(os) {}

  void configure(const Settings& settings);

  // Like the fast path, these take no lock, and decline what they cannot finish.
  void* try_refill(ThreadHeap& thread, Domain domain, size_t size);
  bool try_cache_run(ThreadHeap& thread, Tag tag, void* block);

  // Null if memory is exhausted, or the size is absurd.
  void* allocate(ThreadHeap& thread, BlockRequest request);
  // The block is in this heap. A thread that has no heap of its own may pass null.
  void deallocate(ThreadHeap* thread, void* block);
  // The block is in this heap, and keeps its domain. On failure it is left as it was.
  void* reallocate(ThreadHeap& thread, void* block, size_t size);

  // Programs also ask about a small block that they have just freed, as `id(bytes(9))` does.
  std::optional<BlockInfo> describe(const void* block, bool or_dead = false) const {
    return epochalloc::describe(pages_.map().tag(address_of(block)), address_of(block), or_dead);
  }

  // Under EPOCHALLOC_CHECK=1, when callers must leave the fast path alone.
  bool checking() const { return checking_.get(); }
  // Stops the process if a block in quarantine has been written to.
  void verify_freed_blocks();
  void empty_quarantine();

  // Exact while other threads rest.
  Ledger ledger();
  // Off by what threads other than `own` have not yet reported.
  int64_t rough_live_bytes(const ThreadHeap* own) const {
    return reported_live_bytes_.get() + (own != nullptr ? own->unreported_live_bytes() : 0);
  }
  // Walks every page, and asserts that the bitmaps agree with the ledger. No other thread may be in
  // the heap. It does nothing unless assertions are compiled in.
  void recount();
  uint64_t lock_acquisitions() {
    return spans_.lock().acquisitions() + pages_.total(&PagePool::lock_acquisitions);
  }

  // `alone` is for a process with no other thread, which needs no lock.
  void lock_for_fork(ThreadHeap* own, bool alone);
  void unlock_after_fork(ThreadHeap* own, bool in_child, bool alone);
  // In any child, even one forked by a signal handler that interrupted the heap.
  void forget_lost_threads();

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
  Grant take_pages(ThreadHeap& thread, PageRequest request);
  Grant take_for_cache(ThreadHeap& thread, PageRequest request);
  void* allocate_run(ThreadHeap& thread, Domain domain, PageRequest request);
  void free_run(ThreadHeap* thread, Extent run, Tag::Kind kind);
  void* resize_run(ThreadHeap& thread, void* block, BlockInfo info, size_t pages, void*& target);
  void* remap(ThreadHeap& thread, void* block, BlockInfo info, size_t pages);
  void shrink_run(ThreadHeap* thread, void* block, BlockInfo info, size_t pages);

  PageHeap pages_;
  SpanPool& spans_;
  SmallBlocks blocks_;
  ThreadRegistry threads_;
  Scavenger scavenger_;
  Quarantine& quarantine_;
  Os& os_;
  Relaxed<bool> checking_;
  Relaxed<size_t> peak_resident_bytes_;

  // Each thread heap counts its own live bytes, and reports their sum in steps, for the peak's
  // sake.
  alignas(kCacheLineBytes) Relaxed<int64_t> reported_live_bytes_;
  Relaxed<int64_t> peak_live_bytes_;
  Relaxed<int64_t> heapless_live_bytes_[kDomainCount];
};

}  // namespace epochalloc
