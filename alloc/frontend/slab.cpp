#include "alloc/frontend/slab.h"

#include <functional>

#include "alloc/base/report.h"

namespace epochalloc {

Slab::Slab(Address start, size_t bin, size_t arena, PageMap& map)
    : start_(start),
      free_count_(class_of_bin(bin).slots),
      pages_held_(static_cast<uint16_t>(low_bits(class_of_bin(bin).pages))),
      bin_(static_cast<uint8_t>(bin)),
      arena_(static_cast<uint8_t>(arena)) {
  free_.set(0, free_count_);
  for (size_t page = 0; page < size_class().pages; ++page) {
    map.set_tag(start + page * kPageBytes, Tag::slab(bin, start, address_of(this)));
  }
}

size_t Slab::take(size_t wanted, FreeBlock**& link) {
  const size_t count = std::min<size_t>(wanted, free_count_);
  const size_t bytes = size_class().bytes;
  FreeBlock** tail = link;
  for (size_t index = 0, left = count; left > 0; ++index) {
    const Address base = start_ + index * kWordBits * bytes;
    uint64_t word = free_(index);
    for (; word != 0 && left > 0; word &= word - 1, --left) {
      *tail = pointer_to<FreeBlock>(base + lowest_bit(word) * bytes);
      tail = &(*tail)->next;
    }
    free_.words[index] = word;
  }
  link = tail;
  free_count_ = static_cast<uint16_t>(free_count_ - count);
  taken_count_ = static_cast<uint16_t>(taken_count_ + count);
  return count;
}

FreeBlock* Slab::put(FreeBlock* chain) {
  const SizeClass sizes = size_class();
  size_t count = 0;
  do {
    const size_t slot = sizes.slot_at(static_cast<uint32_t>(address_of(chain) - start_));
    if (slot >= sizes.slots || free_.test(slot)) stop_on_misuse("double free", chain);
    free_.set(slot);
    ++count;
    chain = chain->next;
  } while (holds(address_of(chain)));
  free_count_ = static_cast<uint16_t>(free_count_ + count);
  taken_count_ = static_cast<uint16_t>(taken_count_ - count);
  return chain;
}

// As a range of slots, not of pages.
PageRange Slab::slots_on(size_t page) const {
  const auto first_byte = static_cast<uint32_t>(page * kPageBytes);
  return {
      size_class().slot_at(first_byte),
      std::min<size_t>(size_class().slot_at(first_byte + kPageBytes - 1) + 1, size_class().slots)};
}

bool Slab::is_gone(size_t slot) const {
  const size_t bytes = size_class().bytes;
  const size_t first_page = slot * bytes / kPageBytes;
  const uint64_t needed = low_bits(pages_for((slot + 1) * bytes) - first_page) << first_page;
  return (pages_held_ & needed) != needed;
}

bool Slab::is_vacant(size_t page) const {
  const PageRange slots = slots_on(page);
  for (size_t slot = slots.first; slot < slots.end; ++slot) {
    slot = next_clear(slot, slots.end, std::cref(free_));
    if (slot < slots.end && !is_gone(slot)) return false;
  }
  return true;
}

void Slab::shed_vacant_pages(PageHeap& pages) {
  uint64_t shed = 0;
  for (uint64_t held = pages_held_; held != 0; held &= held - 1) {
    const size_t page = lowest_bit(held);
    if (!is_empty()) {
      if (!is_vacant(page)) continue;
      free_.clear(slots_on(page).first, slots_on(page).end);
    }
    pages_held_ = static_cast<uint16_t>(pages_held_ & ~bit(page));
    pages.map().set_tag(start_ + page * kPageBytes, {});
    shed |= bit(page);
  }
  free_count_ = is_empty() ? 0 : static_cast<uint16_t>(free_.count());
  while (shed != 0) {
    const size_t first = lowest_bit(shed);
    const size_t count = lowest_bit(~(shed >> first));
    pages.give({start_ + first * kPageBytes, count * kPageBytes});
    shed &= ~(low_bits(count) << first);
  }
}

}  // namespace epochalloc
