// Slabs that have survivors and room, and that any thread may refill; and the records of all slabs.
#pragma once

#include "alloc/heap/slab_records.h"
#include "alloc/heap/thread_heap.h"

namespace epochalloc {

class alignas(kCacheLineBytes) SlabPool {
 public:
  bool may_have(size_t bin) const { return !lists_[bin].empty(); }
  // The slab that was handed over last, now owned by `thread`; or null.
  Slab* take(size_t bin, const ThreadHeap& thread);
  // Takes over slabs from their owner. Those that hold no page any more are deleted.
  void put(std::span<const OwnedSlab> slabs, PageReturns& returns);

  // Room for a slab's record. Null if that takes a page, and `runs` has none.
  void* take_record(RunCache& runs, PageMap& map);
  size_t record_pages() const { return records_.page_count(); }

  // Rises in a forked child. Filling a hole in a page that it has inherited would copy the page, so
  // it forgets the lists, and a slab from an earlier generation is on none.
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
