// An arena's slabs.
#pragma once

#include "alloc/frontend/slab_records.h"

namespace epochalloc {

// The arena's lock guards it.
class SlabShelves {
 public:
  // Up to `wanted` blocks from the slabs that have room; perhaps none.
  BlockChain take(size_t bin, size_t wanted);
  // Makes a slab of pages that the caller has taken. records() has room.
  void add(Address start, size_t bin, size_t arena, PageMap& map);

  // Frees blocks from the front of the chain while they are in `slab`.
  FreeBlock* free_in_one_slab(FreeBlock* chain, Slab* slab, PageHeap& pages);
  // Sheds every vacant page.
  void sweep(PageHeap& pages);

  SlabRecords& records() { return records_; }
  const SlabRecords& records() const { return records_; }

 private:
  // A slab that was freed into keeps its vacant pages for a while, as it is likely to be refilled
  // or to empty soon. This bounds how many can be in that state.
  static constexpr size_t kMostUnswept = 32;

  void note_unswept(Slab* slab, PageHeap& pages);
  void sweep_one(Slab* slab, PageHeap& pages);

  List<Slab> with_room_[kBinCount];
  Slab* unswept_[kMostUnswept] = {};
  size_t next_unswept_ = 0;
  SlabRecords records_;
};

}  // namespace epochalloc
