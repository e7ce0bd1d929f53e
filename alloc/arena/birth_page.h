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

// Calls visit(first, end) for each run of set bits, until it returns true.
template <class Visit>
void find_run(const GranuleMap& map, Visit visit) {
  for (size_t first = next_set(0, kPageGranules, std::cref(map)); first < kPageGranules;) {
    const size_t end = next_clear(first, kPageGranules, std::cref(map));
    if (visit(first, end)) return;
    first = next_set(end, kPageGranules, std::cref(map));
  }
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
    for (size_t index = 0; index < GranuleMap::kWords; ++index) {
      const uint64_t following = index + 1 < GranuleMap::kWords ? free_(index + 1) : 0;
      ends_.words[index] &= ~(free_(index) & (free_(index) >> 1 | following << 63));
    }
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

  size_t longest_hole() const {
    size_t longest = 0;
    find_run(free_, [&](size_t first, size_t end) {
      longest = std::max(longest, end - first);
      return longest >= kMostBirthGranules;
    });
    return longest;
  }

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
