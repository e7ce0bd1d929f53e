// Spans that have survivors and room, and that any thread may refill; and the records of all slabs.
#pragma once

#include "alloc/frontend/slab_records.h"
#include "alloc/frontend/thread_heap.h"

namespace epochalloc {

class alignas(kCacheLineBytes) SpanPool {
 public:
  // There is a list for each bin's slabs, and these two for bump pages.
  static constexpr uint8_t kRoomyPages = kBinCount;
  static constexpr uint8_t kCrampedPages = kBinCount + 1;

  // What becomes of a span at a hand-over: it goes on a list, or is one of these.
  using Fate = uint8_t;
  static constexpr Fate kKept = kCrampedPages + 1;
  static constexpr Fate kEmpty = kKept + 1;
  static constexpr Fate kFull = Span::kUnlisted;

  bool may_have(size_t list) const { return !lists_[list].empty(); }
  // The span that was handed over last, now owned by `thread`; or null.
  Span* take(size_t list, const ThreadHeap& thread);
  // Takes over a thread's spans, each according to its fate. The pages of empty slabs have gone.
  void put(std::span<const OwnedSpan> spans, const Fate* fates, PageReturns& returns);

  // Room for a slab's record; null if that takes a page. `page` is 0, or is used and zeroed.
  void* take_record(Address& page);
  size_t record_pages() const { return records_.page_count(); }

  // Rises in a forked child. Filling a hole in a page that it has inherited would copy the page, so
  // it forgets the lists, and a span from an earlier generation is on none.
  uint8_t generation() const { return generation_.get(); }
  void forget_inherited();

  PoolLock& lock() { return lock_; }

 private:
  PoolLock lock_;
  Relaxed<uint8_t> generation_;
  SlabRecords records_;
  List<Span> lists_[kCrampedPages + 1];
};

}  // namespace epochalloc
