// How a thread comes to own slabs, and how it hands them over.
#pragma once

#include "alloc/heap/slab_pool.h"

namespace epochalloc {

// Nothing here makes a system call. Callers must have entered `thread`, and count the live bytes.
class SmallBlocks {
 public:
  constexpr SmallBlocks(PageHeap& pages, SlabPool& pool) : pages_(pages), pool_(pool) {}

  // A block from the slabs that the thread owns; null if they have no room.
  static void* allocate_owned(ThreadHeap& thread, size_t bin);

  struct Refill {
    void* block;
    PageRequest missing;  // if `block` is null, the run to add to the run cache before retrying
  };
  Refill allocate(ThreadHeap& thread, size_t bin);
  // Frees the block in place if its slab is ours or unowned, or else posts it to the owner's inbox.
  void free(ThreadHeap& thread, void* block);

  // Hands over all its runs and slabs, or all but the slabs that it is allocating from.
  void flush(ThreadHeap& thread, bool keeps_current = false);

  // Tells whether the heap is awake, in which case the timer collects the pages that threads hold.
  void set_watched(bool watched) { watched_.set(watched); }

 private:
  Refill make_slab(ThreadHeap& thread, size_t bin);
  void take_in(ThreadHeap& thread);
  void make_room(ThreadHeap& thread);
  void own(ThreadHeap& thread, Slab& slab);
  void hand_over(ThreadHeap& thread, bool keeps_current);

  PageHeap& pages_;
  SlabPool& pool_;
  Relaxed<bool> watched_;
};

}  // namespace epochalloc
