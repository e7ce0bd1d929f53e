// A page of small Python objects of mixed sizes, laid out in the order of their birth. The parts
// of one record are neighbours, so a record that survives its message pins one page, not one for
// each size. The header is in the page, and is released with it.
#pragma once

#include <bit>
#include <cstring>
#include <functional>
#include <utility>

#include "alloc/base/bits.h"
#include "alloc/base/layout.h"
#include "alloc/base/relaxed.h"

namespace epochalloc {

inline constexpr size_t kPageGranules = kPageBytes / kGranuleBytes;
// A block's length must be readable from one unaligned word of the bitmap.
inline constexpr size_t kMostBirthGranules = 56;
inline constexpr size_t kLargestBirthBlock = kMostBirthGranules * kGranuleBytes;

using GranuleMap = Bitmap<kPageGranules>;

// Keeps the bits that have another `distance` above them, which is from 1 to 63. Applied to the
// starts of runs of n, it leaves the starts of runs of n + distance, if that is at most 2n.
constexpr GranuleMap eroded(const GranuleMap& map, size_t distance) {
  const auto word = [&](size_t index, uint64_t following) {
    return map(index) & (map(index) >> distance | following << (kWordBits - distance));
  };
  return {word(0, map(1)), word(1, map(2)), word(2, map(3)), word(3, 0)};
}

// The bits at which `length` in a row are set.
constexpr GranuleMap starts_of_runs(GranuleMap map, size_t length) {
  for (size_t known = 1; known < length; known *= 2) {
    map = eroded(map, std::min(known, length - known));
  }
  return map;
}

class BirthPage {
 public:
  static constexpr size_t kHeaderGranules = 5;
  static constexpr size_t kHeaderBytes = kHeaderGranules * kGranuleBytes;
  static constexpr size_t kUsableGranules = kPageGranules - kHeaderGranules;

  static BirthPage* of(Address block) {
    return pointer_to<BirthPage>(round_down(block, kPageBytes));
  }
  static size_t granule_of(Address block) { return block % kPageBytes / kGranuleBytes; }

  BirthPage() {
    ends_.set(kHeaderGranules - 1);
    ends_.set(kPageGranules - 1);
    free_.set(kHeaderGranules, kPageGranules);
  }

  // The block's length, from 1 to 64; 0 if no block starts there. Any thread may ask while the
  // page's filler marks other blocks: the bits of a live block do not change.
  EPOCHALLOC_BENIGN_RACE static size_t granules_at(Address block) {
    static_assert(std::endian::native == std::endian::little);
    // Rotating turns a misaligned offset into a huge one, so one comparison rejects both.
    const size_t index = std::rotr(block % kPageBytes - kHeaderBytes, 4);
    if (index >= kUsableGranules) [[unlikely]] {
      return 0;
    }
    const size_t before = index + kHeaderGranules - 1;
    uint64_t ends = 0;
    std::memcpy(&ends, pointer_to<char>(round_down(block, kPageBytes)) + before / 8, sizeof ends);
    ends >>= before % 8;
    if ((ends & 1) == 0) [[unlikely]] {
      return 0;
    }
    return lowest_bit(ends >> 1 | bit(63)) + 1;
  }

  // For the thread that is filling the page.
  EPOCHALLOC_INLINE static void mark_end(Address block_end) {
    of(block_end - 1)->ends_.set(granule_of(block_end - 1));
  }

  // The rest is for the holder of the arena's lock.

  // Hands every hole to one filler, and wipes the old block ends inside them.
  GranuleMap claim_holes() {
    const GranuleMap inside = eroded(free_, 1);
    for (size_t index = 0; index < GranuleMap::kWords; ++index)
      ends_.words[index] &= ~inside(index);
    return std::exchange(free_, {});
  }

  void return_holes(const GranuleMap& holes) {
    for (size_t index = 0; index < GranuleMap::kWords; ++index) free_.words[index] |= holes(index);
  }

  // False if any of the block was free already.
  bool mark_free(size_t first, size_t granules) {
    const uint64_t mask = low_bits(granules);
    const size_t shift = first % kWordBits;
    uint64_t* word = &free_.words[first / kWordBits];
    uint64_t clash = *word & mask << shift;
    *word |= mask << shift;
    if (shift + granules > kWordBits) [[unlikely]] {
      clash |= word[1] & mask >> (kWordBits - shift);
      word[1] |= mask >> (kWordBits - shift);
    }
    return clash == 0;
  }

  bool is_empty() const {
    return ((free_(0) | low_bits(kHeaderGranules)) & free_(1) & free_(2) & free_(3)) == kAllBits;
  }

  const GranuleMap& holes() const { return free_; }

 private:
  // A bit at the last granule of each block, which is also what shows where the next one starts.
  // Only the filler writes it, and a freed block's bit stays until its hole is claimed.
  GranuleMap ends_;
  GranuleMap free_;  // granules that no block, thread cache or filler holds

 public:
  Address prev : 48 = 0;
  Address shelf : 16 = 0;  // which of the arena's lists has the page
  Address next = 0;
};

static_assert(sizeof(BirthPage) == BirthPage::kHeaderBytes);

}  // namespace epochalloc
