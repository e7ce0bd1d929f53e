// A few pages cut into slots of one size. Its record lies outside them, so each page can leave on
// its own once no block touches it.
#pragma once

#include "alloc/backend/page_heap.h"
#include "alloc/base/bits.h"
#include "alloc/frontend/free_block.h"
#include "alloc/frontend/size_class.h"

namespace epochalloc {

// Its arena's lock guards all but `bin` and `arena`, which never change.
class Slab {
 public:
  static Slab* of(Tag tag) { return pointer_to<Slab>(tag.slab_record()); }

  // Tags the pages at `start`, which the caller has taken.
  Slab(Address start, size_t bin, size_t arena, PageMap& map);

  size_t bin() const { return bin_; }
  size_t arena() const { return arena_; }
  bool is_full() const { return free_count_ == 0; }
  bool is_empty() const { return taken_count_ == 0; }
  // A page that it has shed may since have joined another slab.
  bool holds(Address block) const {
    const size_t page = (block - start_) / kPageBytes;
    return page < kMostSlabPages && (pages_held_ & bit(page)) != 0;
  }

  // Appends up to `wanted` blocks at `link`, lowest first, moves `link` on, and says how many.
  size_t take(size_t wanted, FreeBlock**& link);
  // Frees blocks from the front of the chain while it holds them, and returns the rest.
  FreeBlock* put(FreeBlock* chain);

  // Gives the page heap every page that no taken slot touches. Their slots are gone for good.
  void shed_vacant_pages(PageHeap& pages);

  Address prev = 0;
  Address next : 48 = 0;
  Address unswept_index : 16 = kSwept;  // its place among the slabs that may have vacant pages

  static constexpr size_t kSwept = 0xffff;

 private:
  const SizeClass& size_class() const { return class_of_bin(bin_); }
  bool is_gone(size_t slot) const;
  bool is_vacant(size_t page) const;
  PageRange slots_on(size_t page) const;

  Bitmap<kMostSlabSlots> free_;
  Address start_;
  uint16_t free_count_;
  uint16_t taken_count_ = 0;
  uint16_t pages_held_;  // a bit for each page
  uint8_t bin_;
  uint8_t arena_;
};

static_assert(sizeof(Slab) == kCacheLineBytes);
static_assert(kMostSlabPages * kPageBytes <= 1 << 16, "a tag holds 16 bits of a slab's address");

}  // namespace epochalloc
