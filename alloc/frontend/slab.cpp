#include "alloc/frontend/slab.h"

namespace epochalloc {
namespace {

// The bits of one word that are below `end`.
uint64_t bits_below(size_t end, size_t word) {
  const size_t count = std::min(minus_or_zero(end, word * kWordBits), kWordBits);
  return count == 0 ? 0 : low_bits(count);
}

}  // namespace

Slab::Slab(Address first_owner, uint8_t first_generation, Address start, size_t slab_bin,
           PageMap& map)
    : Span(first_owner, first_generation),
      bin(static_cast<uint8_t>(slab_bin)),
      first_page(start / kPageBytes),
      pages_held(low_bits(size_class().pages)) {
  const Tag tag = Tag::slab(bin, start, address_of(this));
  for (size_t page = 0; page < size_class().pages; ++page)
    map.set_tag(start + page * kPageBytes, tag);
}

uint64_t Slab::slots_on(size_t page, size_t word) const {
  const auto first_byte = static_cast<uint32_t>(page * kPageBytes);
  return bits_below(size_class().slot_at(first_byte + kPageBytes - 1) + 1, word) &
         ~bits_below(size_class().slot_at(first_byte), word);
}

uint64_t Slab::usable_slots(size_t word) const {
  uint64_t slots = bits_below(size_class().slots, word);
  for (uint64_t gone = low_bits(size_class().pages) ^ pages_held; gone != 0; gone &= gone - 1) {
    slots &= ~slots_on(lowest_bit(gone), word);
  }
  return slots;
}

void Slab::release_vacant_pages(PageMap& map, PageReturns& returns) {
  const bool empty = !live.any();
  const SizeClass sizes = size_class();
  for (uint64_t held = pages_held; held != 0; held &= held - 1) {
    const size_t page = lowest_bit(held);
    if (!empty) {
      const auto first_byte = static_cast<uint32_t>(page * kPageBytes);
      const size_t end = sizes.slot_at(first_byte + kPageBytes - 1) + 1;
      if (next_set(sizes.slot_at(first_byte), end, std::cref(live)) != end) continue;
    }
    pages_held = pages_held & ~bit(page);
    map.set_tag(start() + page * kPageBytes, {});
    returns.add({start() + page * kPageBytes, kPageBytes});
  }
}

}  // namespace epochalloc
