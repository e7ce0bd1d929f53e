// The block sizes that slabs serve, and the layout of a slab for each size.
#pragma once

#include <algorithm>
#include <array>
#include <bit>

#include "alloc/base/layout.h"

namespace epochalloc {

inline constexpr size_t kLargestSlabBlock = 18 * kKiB;
inline constexpr size_t kMostSlabSlots = 256;
inline constexpr size_t kMostSlabPages = 16;
inline constexpr size_t kClassCount = 64;

struct alignas(16) SizeClass {
  uint32_t bytes;
  uint32_t reciprocal;  // 2^32 / bytes, rounded up: divides an offset in a slab by multiplying
  uint16_t slots;
  uint8_t pages;

  // The shortest a slab may be cut to fit a gap of cached pages. It then wastes under an eighth.
  constexpr size_t least_pages() const {
    return std::min<size_t>(pages_for(size_t{8} * bytes), pages);
  }
  constexpr size_t slot_at(uint32_t offset) const { return uint64_t{offset} * reciprocal >> 32; }
};

// Whether `offset` (below 2^16) is a multiple of the size with this reciprocal. False if that is 0.
constexpr bool divides(uint32_t reciprocal, uint32_t offset) {
  return offset * reciprocal < reciprocal;
}

// The shortest slab that holds a useful number of blocks and wastes under a 32nd of itself.
constexpr SizeClass make_size_class(size_t bytes) {
  const size_t enough_slots = std::clamp(16 * kKiB / bytes, size_t{8}, kMostSlabSlots);
  size_t pages = std::min(pages_for(enough_slots * bytes), kMostSlabPages);
  const auto wasteful = [&](size_t count) {
    return count * kPageBytes % bytes * 32 > count * kPageBytes;
  };
  while (wasteful(pages) && pages < kMostSlabPages) ++pages;
  while (wasteful(pages)) --pages;
  return {static_cast<uint32_t>(bytes), static_cast<uint32_t>(UINT32_MAX / bytes + 1),
          static_cast<uint16_t>(pages * kPageBytes / bytes), static_cast<uint8_t>(pages)};
}

// Every multiple of 16 up to 256 bytes, then eight sizes per doubling. The 15 KiB class is dropped
// to make room for 18 KiB, or a 16 KiB buffer with a header would be rounded up to 20 KiB.
inline constexpr auto kSizeClasses = [] {
  std::array<SizeClass, kClassCount> classes{};
  size_t bytes = 0;
  for (SizeClass& size_class : classes) {
    bytes += std::max(kGranuleBytes, std::bit_floor(bytes) / 8);
    if (bytes == 15 * kKiB) bytes += kKiB;
    size_class = make_size_class(bytes);
  }
  return classes;
}();

static_assert(kSizeClasses.back().bytes == kLargestSlabBlock);
static_assert(std::ranges::all_of(kSizeClasses, [](SizeClass size_class) {
  // Any offset in a slab, even one past its last slot, has a bit in its bitmap.
  return size_class.slots >= 2 &&
         size_class.pages * kPageBytes <= kMostSlabSlots * size_class.bytes;
}));

inline constexpr auto kClassByGranules = [] {
  std::array<uint8_t, kLargestSlabBlock / kGranuleBytes + 1> table{};
  uint8_t index = 0;
  for (size_t granules = 0; granules < table.size(); ++granules) {
    if (granules * kGranuleBytes > kSizeClasses[index].bytes) ++index;
    table[granules] = index;
  }
  return table;
}();

constexpr size_t granules_for(size_t bytes) { return (bytes + kGranuleBytes - 1) / kGranuleBytes; }

// A bin is a size class in a domain.
inline constexpr size_t kBinCount = kDomainCount * kClassCount;
static_assert(kBinCount <= 256, "a tag holds a bin in one byte");

constexpr size_t bin_for(Domain domain, size_t bytes) {
  return index_of(domain) * kClassCount + kClassByGranules[granules_for(bytes)];
}
constexpr Domain domain_of_bin(size_t bin) { return static_cast<Domain>(bin / kClassCount); }
constexpr const SizeClass& class_of_bin(size_t bin) { return kSizeClasses[bin % kClassCount]; }

}  // namespace epochalloc
