// Allocates Slab records from pages of the page heap, so that their memory can be released too.
#pragma once

#include <new>

#include "alloc/base/list.h"
#include "alloc/heap/slab.h"

namespace epochalloc {

// The slab pool's lock guards it.
class SlabRecords {
 public:
  bool has_room() const { return !with_room_.empty(); }
  size_t page_count() const { return page_count_.get(); }

  void add_page(Address page) {
    with_room_.push_front(new (pointer_to(page)) Header);
    page_count_.add(1);
  }

  // Requires has_room().
  void* take() {
    Header* header = with_room_.front();
    const size_t index = lowest_bit(header->free);
    header->free &= ~bit(index);
    if (header->free == 0) with_room_.remove(header);
    return pointer_to(address_of(header) + index * sizeof(Slab));
  }

  // Returns the page, if this was the last record on it; otherwise 0.
  Address put(Slab* record) {
    auto* header = pointer_to<Header>(round_down(address_of(record), kPageBytes));
    if (header->free == 0) with_room_.push_front(header);
    header->free |= bit(address_of(record) % kPageBytes / sizeof(Slab));
    if (header->free != kAllFree) return 0;
    with_room_.remove(header);
    page_count_.subtract(1);
    return address_of(header);
  }

 private:
  static_assert(kPageBytes / sizeof(Slab) == kWordBits);
  static constexpr uint64_t kAllFree = kAllBits << 1;  // the header takes the first place

  struct Header {
    uint64_t free = kAllFree;
    Address prev = 0;
    Address next = 0;
  };

  List<Header> with_room_;
  Relaxed<size_t> page_count_;
};

}  // namespace epochalloc
