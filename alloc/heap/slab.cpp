#include "alloc/heap/slab.h"

namespace epochalloc {
namespace {

// The mask of the bits in word number `word` of a bitmap whose indices are below `end`.
uint64_t bits_below(size_t end, size_t word) {
  const size_t count = std::min(minus_or_zero(end, word * kWordBits), kWordBits);
  return count == 0 ? 0 : low_bits(count);
}

}  // namespace

Slab::Slab(Address first_owner, uint8_t first_generation, Extent run, size_t slab_bin, PageMap& map)
    : owner(first_owner),
      generation(first_generation),
      bin(static_cast<uint8_t>(slab_bin)),
      first_page(run.start / kPageBytes),
      pages_held(low_bits(run.bytes / kPageBytes)) {
  map.set_tags(run, Tag::slab(bin, run.start, address_of(this)));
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
  uint64_t vacant = pages_held;
  const SizeClass sizes = size_class();
  for (uint64_t held = live.any() ? vacant : 0; held != 0; held &= held - 1) {
    const auto first_byte = static_cast<uint32_t>(lowest_bit(held) * kPageBytes);
    const size_t end = sizes.slot_at(first_byte + kPageBytes - 1) + 1;
    if (next_set(sizes.slot_at(first_byte), end, std::cref(live)) != end) vacant ^= held & -held;
  }
  pages_held = pages_held & ~vacant;
  while (vacant != 0) {
    const size_t first = lowest_bit(vacant);
    const size_t count = lowest_bit(~(vacant >> first));
    const Extent run{start() + first * kPageBytes, count * kPageBytes};
    map.set_tags(run, {});
    returns.add(run);
    vacant &= ~(low_bits(count) << first);
  }
}

}  // namespace epochalloc
