// Partly used slabs that no thread owns and any may adopt. It also allocates all slabs' records.
#pragma once

#include "alloc/heap/slab_records.h"
#include "alloc/heap/thread_heap.h"

namespace epochalloc {

class alignas(kCacheLineBytes) SlabPool {
 public:
  bool may_have(size_t bin) const { return !lists_[bin].empty(); }
  // The most recently pooled slab of this bin, now owned by `thread`. Null if there is none.
  Slab* take(size_t bin, const ThreadHeap& thread);
  // Takes slabs from their owner, and deletes those that have no pages left.
  void put(std::span<const OwnedSlab> slabs, PageReturns& returns);

  // Allocates memory for a Slab. Null if that needs a new page and `runs` has none.
  void* take_record(RunCache& runs, PageMap& map);
  size_t record_pages() const { return records_.page_count(); }

  // Incremented in a forked child, which clears the lists because filling a hole in an inherited
  // page would copy the page. A slab of an earlier generation is on no list, despite `is_listed`.
  uint8_t generation() const { return generation_.get(); }
  void forget_inherited();

  PoolLock& lock() { return lock_; }

 private:
  PoolLock lock_;
  Relaxed<uint8_t> generation_;
  SlabRecords records_;
  List<Slab> lists_[kBinCount];
};

}  // namespace epochalloc
