#include "alloc/frontend/slab_shelves.h"

namespace epochalloc {

BlockChain SlabShelves::take(size_t bin, size_t wanted) {
  BlockChain chain;
  FreeBlock** link = &chain.first;
  List<Slab>& slabs = with_room_[bin];
  while (chain.count < wanted && !slabs.empty()) {
    Slab* slab = slabs.front();
    chain.count += slab->take(wanted - chain.count, link);
    if (slab->is_full()) slabs.remove(slab);
  }
  *link = nullptr;
  return chain;
}

void SlabShelves::add(Address start, size_t bin, size_t arena, PageMap& map) {
  // In front, so that the caller's next take uses it: only a free ever finds a slab empty.
  with_room_[bin].push_front(new (records_.take()) Slab(start, bin, arena, map));
}

FreeBlock* SlabShelves::free_in_one_slab(FreeBlock* chain, Slab* slab, PageHeap& pages) {
  if (slab->is_full()) with_room_[slab->bin()].push_back(slab);
  chain = slab->put(chain);
  if (slab->is_empty()) {
    sweep_one(slab, pages);
  } else if (slab->unswept_index == Slab::kSwept) {
    note_unswept(slab, pages);
  }
  return chain;
}

void SlabShelves::note_unswept(Slab* slab, PageHeap& pages) {
  const size_t index = next_unswept_++ % kMostUnswept;
  if (unswept_[index] != nullptr) sweep_one(unswept_[index], pages);
  unswept_[index] = slab;
  slab->unswept_index = index;
}

void SlabShelves::sweep(PageHeap& pages) {
  for (Slab* slab : unswept_) {
    if (slab != nullptr) sweep_one(slab, pages);
  }
}

void SlabShelves::sweep_one(Slab* slab, PageHeap& pages) {
  if (slab->unswept_index != Slab::kSwept) unswept_[slab->unswept_index] = nullptr;
  slab->unswept_index = Slab::kSwept;
  if (slab->is_full()) return;
  slab->shed_vacant_pages(pages);
  if (slab->is_full()) with_room_[slab->bin()].remove(slab);
  if (slab->is_empty()) records_.put(slab, pages);
}

}  // namespace epochalloc
