// A page of small Python objects of mixed sizes, laid out in the order of their birth. The parts
// of one record are neighbours, so a record that survives its message pins one page, not one for
// each size. This header is at the end of the page, and is released with it.
#pragma once

#include <bit>
#include <cstring>
#include <functional>

#include "alloc/base/bits.h"
#include "alloc/frontend/span.h"

namespace epochalloc {

inline constexpr size_t kPageGranules = kPageBytes / kGranuleBytes;
// A block's length must be readable from one unaligned word of the bitmap.
inline constexpr size_t kMostBumpGranules = 56;
inline constexpr size_t kLargestBumpBlock = kMostBumpGranules * kGranuleBytes;

using GranuleMap = Bitmap<kPageGranules>;

class alignas(kGranuleBytes) BumpPage : public Span {
 public:
  static constexpr size_t kHeaderBytes = 96;
  static constexpr size_t kUsableBytes = kPageBytes - kHeaderBytes;
  static constexpr size_t kUsableGranules = kUsableBytes / kGranuleBytes;

  static BumpPage* of(Address block) {
    return pointer_to<BumpPage>(round_down(block, kPageBytes) + kUsableBytes);
  }
  // Rotating turns a misaligned offset into a huge one, so one comparison can reject both.
  static size_t granule_of(Address block) { return std::rotr(block % kPageBytes, 4); }

  // The whole page is one hole, and the header counts as a block that is never freed.
  BumpPage(Address first_owner, uint8_t first_generation) : Span(first_owner, first_generation) {
    starts_.set(0);
    dead_.set(0);
    starts_.set(kUsableGranules);
  }

  Address start() const { return address_of(this) - kUsableBytes; }

  // The length of the live block that starts at `granule`, from 1 to 64; or else 0. Any thread may
  // ask about a block that it holds: the bits of a live block do not change.
  EPOCHALLOC_BENIGN_RACE size_t live_granules_at(size_t granule, bool or_dead = false) const {
    if (granule >= kUsableGranules) [[unlikely]] {
      return 0;
    }
    uint64_t starts = 0;
    std::memcpy(&starts, pointer_to<char>(address_of(&starts_)) + granule / 8, sizeof starts);
    starts >>= granule % 8;
    if ((starts & 1) == 0 || (!or_dead && (dead_.words[granule / kWordBits] & bit(granule)) != 0))
        [[unlikely]] {
      return 0;
    }
    return lowest_bit(starts >> 1 | bit(63)) + 1;
  }

  // The rest is for the owner.

  // Where the block that has just been cut from a hole ends.
  EPOCHALLOC_INLINE void mark_end(Address end) { starts_.set(end % kPageBytes / kGranuleBytes); }
  EPOCHALLOC_INLINE void mark_dead(size_t granule) { dead_.set(granule); }

  // Turns the first hole of at least `bytes` from `from` on into one live block, and returns it.
  // Empty if there is none.
  Extent claim_hole(Address from, size_t bytes) {
    size_t position = (from - start()) / kGranuleBytes;
    while (true) {
      const size_t first = next_set(position, kUsableGranules, std::cref(dead_));
      if (first == kUsableGranules) return {};
      position = next_set(first, kUsableGranules, [&](size_t word) { return live_starts(word); });
      if ((position - first) * kGranuleBytes < bytes) continue;
      // Its own start stays set throughout, since that is where the block before it ends.
      starts_.clear(first + 1, position);
      dead_.clear(first, position);
      return {start() + first * kGranuleBytes, (position - first) * kGranuleBytes};
    }
  }

  bool is_empty() const {
    return (live_starts(0) | live_starts(1) | live_starts(2)) == 0 &&
           live_starts(3) == bit(kUsableGranules);
  }

  // The granules in its holes, less what it costs to step from one to the next.
  size_t room() const {
    if (!dead_.any()) return 0;
    size_t room = 0;
    uint64_t borrow = 0;
    for (size_t word = 0; word < GranuleMap::kWords; ++word) {
      // Subtracting a dead block's bit sets those from there up to the next live block.
      const uint64_t live = live_starts(word);
      uint64_t holes = ((live - dead_(word) - borrow) | dead_(word)) & ~live;
      borrow = holes >> (kWordBits - 1);
      // The first three granules of each hole pay for the step to it.
      holes &= holes >> 1;
      room += count_bits(holes & holes >> 2);
    }
    return room;
  }

 private:
  uint64_t live_starts(size_t word) const { return starts_(word) & ~dead_(word); }

  GranuleMap starts_;  // where each block starts, live or dead
  GranuleMap dead_;    // those of them that are free
};

static_assert(sizeof(BumpPage) == BumpPage::kHeaderBytes);

}  // namespace epochalloc
