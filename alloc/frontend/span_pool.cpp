#include "alloc/frontend/span_pool.h"

namespace epochalloc {

Span* SpanPool::take(size_t list, const ThreadHeap& thread) {
  if (!may_have(list)) return nullptr;
  const PoolGuard guard(lock_);
  while (Span* span = lists_[list].front()) {
    EPOCHALLOC_ASSERT(span->list == list);
    lists_[list].remove(span);
    span->list = Span::kUnlisted;
    if (!span->try_adopt(address_of(&thread))) continue;
    // The next take writes to the two spans that follow, of which the first has just been written
    // to.
    if (const Span* next = lists_[list].front()) __builtin_prefetch(pointer_to(next->next), 1);
    return span;
  }
  return nullptr;
}

void SpanPool::put(std::span<const OwnedSpan> spans, const Fate* fates, PageReturns& returns) {
  Address empty_record_pages = 0;  // linked through their first words
  {
    const PoolGuard guard(lock_);
    for (const OwnedSpan& owned : spans) {
      const Fate fate = *fates++;
      if (fate == kKept) continue;
      Span* span = pointer_to<Span>(owned.span);
      Slab* slab = owned.is_slab ? static_cast<Slab*>(span) : nullptr;
      if (span->list != Span::kUnlisted) lists_[span->list].remove(span);
      span->list = fate == kEmpty ? Span::kUnlisted : fate;
      if (span->list != Span::kUnlisted) lists_[fate].push_front(span);
      if (fate != kEmpty) {
        span->owner.store(Span::kNoOwner, std::memory_order_release);
      } else if (const Address page = slab != nullptr ? records_.put(slab) : 0) {
        *pointer_to<Address>(page) = std::exchange(empty_record_pages, page);
      }
    }
  }
  while (const Address page = empty_record_pages) {
    empty_record_pages = *pointer_to<Address>(page);
    returns.add({page, kPageBytes});
  }
}

void* SpanPool::take_record(Address& page) {
  const PoolGuard guard(lock_);
  if (!records_.has_room()) {
    if (page == 0) return nullptr;
    records_.add_page(std::exchange(page, 0));
  }
  return records_.take();
}

void SpanPool::forget_inherited() {
  // Were it to wrap round, a span could seem to be on a list that has been forgotten.
  if (generation() == UINT8_MAX) return;
  generation_.add(1);
  for (List<Span>& list : lists_) list.clear();
}

}  // namespace epochalloc
