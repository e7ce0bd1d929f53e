// One whole heap. A process has one; tests make their own over a fake OS.
#pragma once

#include "alloc/frontend/quarantine.h"
#include "alloc/frontend/reclaimer.h"

namespace epochalloc {

// The parts of a heap that are large, and all zeros when it is new.
struct HeapTables {
  PageMap map;
  Arena arenas[kMostArenas];
  Quarantine quarantine;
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
  size_t bin;  // 0 for a run of pages
};

// Whether a small block that is resized to `size` may as well stay as it is.
constexpr bool fits_snugly(size_t size, size_t usable_bytes) {
  return size <= usable_bytes && 4 * (size + kGranuleBytes) > 3 * usable_bytes;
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

// These are the slow paths; fast_path.h has the others. A cache passed in is the caller's own.
class Heap {
 public:
  constexpr Heap(Os& os, HeapTables& tables)
      : pages_(os, tables.map),
        blocks_(pages_, handed_out_, tables.arenas),
        caches_(os, pages_, blocks_),
        reclaimer_(os, pages_, blocks_, caches_),
        quarantine_(tables.quarantine),
        os_(os) {}

  void configure(const Settings& settings);

  // Null if memory is exhausted, or the size is absurd.
  void* allocate(ThreadCache& cache, BlockRequest request);
  // The block is in this heap. A thread that has no cache may pass null.
  void deallocate(ThreadCache* cache, void* block);
  // The block is in this heap, and keeps its domain. On failure it is left as it was.
  void* reallocate(ThreadCache& cache, void* block, size_t size);

  bool owns(const void* block) const { return pages_.map().region(address_of(block)) != nullptr; }
  // None if no block of this heap starts there.
  std::optional<BlockInfo> describe(const void* block) const;

  // Under EPOCHALLOC_CHECK=1, when callers must leave the fast path alone.
  bool checking() const { return checking_.get(); }
  // Stops the process if a block in quarantine has been written to.
  void verify_freed_blocks();
  void empty_quarantine();

  // Exact while other threads rest. While they run, each may be a batch out.
  Ledger ledger();

  void lock_for_fork(const ThreadCache* own);
  void unlock_after_fork(bool in_child);

  constexpr PageHeap& pages() { return pages_; }
  CacheRegistry& caches() { return caches_; }
  Reclaimer& reclaimer() { return reclaimer_; }

 private:
  BlockInfo describe_or_stop(const void* block) const;
  BlockInfo describe_live(const void* block) const;
  void* allocate_small(ThreadCache& cache, size_t bin);
  void* allocate_run(ThreadCache& cache, Domain domain, PageRequest request);
  Grant take_pages(ThreadCache& cache, PageRequest request);
  void zero(const Grant& grant);
  void* resize_run(ThreadCache& cache, void* block, BlockInfo info, size_t pages);
  void shrink_run(ThreadCache* cache, void* block, BlockInfo info, size_t pages);
  void* move(ThreadCache& cache, void* from, void* to, size_t bytes);
  void count_run(ThreadCache* cache, Domain domain, size_t from_pages, size_t to_pages);
  void give_back(ThreadCache* cache, void* block, BlockInfo info);
  void hold_back(ThreadCache* cache, void* block, BlockInfo info);
  void let_go(void* block);

  HandedOutBytes handed_out_;
  PageHeap pages_;
  SmallBlocks blocks_;
  CacheRegistry caches_;
  Reclaimer reclaimer_;
  Quarantine& quarantine_;
  Os& os_;
  Relaxed<bool> checking_;
  Relaxed<size_t> peak_resident_bytes_;
};

}  // namespace epochalloc
