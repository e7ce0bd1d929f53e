// How a thread comes to own spans, and how it hands them over.
#pragma once

#include "alloc/frontend/span_pool.h"

namespace epochalloc {

// Nothing here makes a system call. Callers have entered the heap that they pass, and keep the
// ledger.
class SmallBlocks {
 public:
  constexpr SmallBlocks(PageHeap& pages, SpanPool& pool) : pages_(pages), pool_(pool) {}

  // A block from the spans that the thread owns; null if they have no room.
  static void* allocate_owned(ThreadHeap& thread, size_t bin);

  struct Refill {
    void* block;
    size_t missing_pages;  // without a block: the length of run that its run cache must first have
  };
  Refill allocate(ThreadHeap& thread, size_t bin);
  // Frees a live block: in place if its span is the thread's or nobody's, else in the owner's
  // inbox.
  void free(ThreadHeap& thread, void* block);

  // Hands over all its runs, and all its spans but the current ones.
  void trim(ThreadHeap& thread);
  // Hands over everything.
  void flush(ThreadHeap& thread);
  // Sends Python's blocks back to slabs.
  static void stop_bumping(ThreadHeap& thread);

  // Whether someone will come to collect what threads hold.
  void set_watched(bool watched) { watched_.set(watched); }

 private:
  Refill refill_slab(ThreadHeap& thread, size_t bin);
  Refill refill_bump_page(ThreadHeap& thread, size_t bin, bool flooding);
  bool would_fault() const;
  size_t bump_list(bool flooding) const;
  void take_in(ThreadHeap& thread);
  void make_room(ThreadHeap& thread);
  void own(ThreadHeap& thread, Slab& slab);
  void own(ThreadHeap& thread, BumpPage& page);
  bool is_inherited(Span& span);
  void hand_over(ThreadHeap& thread, bool keeps_current);
  SpanPool::Fate part_with(ThreadHeap& thread, OwnedSpan owned, PageReturns& returns);

  PageHeap& pages_;
  SpanPool& pool_;
  Relaxed<bool> watched_;
};

}  // namespace epochalloc
