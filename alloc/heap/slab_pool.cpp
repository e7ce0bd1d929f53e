#include "alloc/heap/slab_pool.h"

namespace epochalloc {

Slab* SlabPool::take(size_t bin, const ThreadHeap& thread) {
  if (!may_have(bin)) return nullptr;
  const PoolGuard guard(lock_);
  while (Slab* slab = lists_[bin].front()) {
    EPOCHALLOC_ASSERT(slab->is_listed && slab->bin == bin);
    lists_[bin].remove(slab);
    slab->is_listed = false;
    if (!slab->try_adopt(address_of(&thread))) continue;
    // The next take() writes to the next two slabs. The previous call prefetched the first of them.
    if (const Slab* next = lists_[bin].front()) __builtin_prefetch(pointer_to(next->next), 1);
    return slab;
  }
  return nullptr;
}

void SlabPool::put(std::span<const OwnedSlab> slabs, PageReturns& returns) {
  Address empty_record_pages = 0;  // linked through their first words
  {
    const PoolGuard guard(lock_);
    for (const OwnedSlab owned : slabs) {
      Slab* slab = owned.get();
      if (slab->is_listed) lists_[slab->bin].remove(slab);
      slab->is_listed = slab->pages_held != 0 && !slab->is_full();
      if (slab->is_listed) lists_[slab->bin].push_front(slab);
      if (slab->pages_held != 0) {
        slab->owner.store(Slab::kNoOwner, std::memory_order_release);
      } else if (const Address page = records_.put(slab)) {
        *pointer_to<Address>(page) = std::exchange(empty_record_pages, page);
      }
    }
  }
  while (const Address page = empty_record_pages) {
    empty_record_pages = *pointer_to<Address>(page);
    returns.add({page, kPageBytes});
  }
}

void* SlabPool::take_record(RunCache& runs, PageMap& map) {
  const PoolGuard guard(lock_);
  if (!records_.has_room()) {
    if (!runs.has(1)) return nullptr;
    const Address page = runs.pop(map, 1);
    map.set_tag(page, {});
    records_.add_page(page);
  }
  return records_.take();
}

void SlabPool::forget_inherited() {
  // If the counter wrapped, an old slab could look current, and so seem to be on a cleared list.
  if (generation() == UINT8_MAX) return;
  generation_.add(1);
  for (List<Slab>& list : lists_) list.clear();
}

}  // namespace epochalloc
