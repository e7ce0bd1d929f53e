// A slab is a few pages cut into slots of one size. Its metadata (its *record*) is stored apart, so
// malloc and free never touch a block, and each page can be returned once no block lies on it.
#pragma once

#include "alloc/base/bits.h"
#include "alloc/base/list.h"
#include "alloc/heap/size_class.h"
#include "alloc/pages/page_heap.h"

namespace epochalloc {

using SlotMap = Bitmap<kMostSlabSlots>;

// Only a slab's owner changes it. An unowned slab is adopted by the first thread that frees one of
// its blocks or takes it from the pool.
struct alignas(kCacheLineBytes) Slab {
  // Not 0, because a closed thread heap has the identity 0 and must match no slab's owner.
  static constexpr Address kNoOwner = 1;

  static Slab* of(Tag tag) { return pointer_to<Slab>(tag.slab_record()); }
  static Slab* of(const uint64_t* live_word) {
    return pointer_to<Slab>(round_down(address_of(live_word), sizeof(Slab)));
  }

  // Tags the pages of `run`, which the caller has taken.
  Slab(Address first_owner, uint8_t first_generation, Extent run, size_t slab_bin, PageMap& map);

  // The release ordering publishes the new owner, whose inbox other threads will then write to.
  bool try_adopt(Address new_owner) {
    Address none = kNoOwner;
    return owner.compare_exchange_strong(none, new_owner, std::memory_order_acq_rel);
  }

  Address start() const { return first_page * kPageBytes; }
  const SizeClass& size_class() const { return class_of_bin(bin); }
  // Any thread may ask about a block that it holds: the bit of a live block does not change.
  EPOCHALLOC_BENIGN_RACE bool is_live(size_t slot) const {
    return (live.words[slot / kWordBits] & bit(slot)) != 0;
  }
  // The slots in one word of `live` that lie on pages which the slab still holds.
  uint64_t usable_slots(size_t word) const;

  // Allocation skips the slab until `frees` of its blocks have been freed.
  void set_full(size_t frees) { frees_until_room = static_cast<uint8_t>(frees); }
  bool is_full() const { return frees_until_room != 0; }
  // Returns each page that has no live block. The slab never uses the slots on it again.
  void release_vacant_pages(PageMap& map, PageReturns& returns);

  std::atomic<Address> owner;  // a ThreadHeap
  // The pool's lock guards these three. A slab adopted by a free stays listed; take() skips it.
  PackedAddress prev;
  PackedAddress next;
  bool is_listed = false;
  uint8_t generation;  // SlabPool::generation() when it was last owned
  uint8_t frees_until_room = 0;
  const uint8_t bin;
  SlotMap live;
  uint64_t first_page : 36;
  uint64_t pages_held : 16;       // a bit for each
  uint64_t owned_index : 11 = 0;  // in its owner's table

 private:
  uint64_t slots_on(size_t page, size_t word) const;
};

static_assert(sizeof(Slab) == kCacheLineBytes);
static_assert(kMostSlabPages * kPageBytes <= 1 << 16, "a tag holds 16 bits of a slab's address");

}  // namespace epochalloc
