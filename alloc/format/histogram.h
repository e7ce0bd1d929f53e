// The buckets in which messages' peaks are counted. From 16 MiB there are 64 to each doubling, so
// a bucket's middle is within 1% of any size in it. Below that there are 8, and it is within 0.5
// MiB.
#pragma once

#include <algorithm>
#include <bit>

#include "alloc/base/layout.h"

namespace epochalloc::records {

inline constexpr size_t kBuckets = 1024;
inline constexpr size_t kFirstFineBucket = 96;

constexpr size_t bucket_of(uint64_t bytes) {
  const uint64_t kib = bytes / kKiB;
  if (kib < 8) return kib;
  const size_t log = std::bit_width(kib) - 1;
  if (bytes < 16 * kMiB) return 8 * (log - 2) + (kib >> (log - 3)) % 8;
  return std::min(kFirstFineBucket + 64 * (log - 14) + (kib >> (log - 6)) % 64, kBuckets - 1);
}

// The least size in the bucket.
constexpr uint64_t bytes_of_bucket(size_t bucket) {
  if (bucket < 8) return bucket * kKiB;
  if (bucket < kFirstFineBucket) return (8 + bucket % 8) * kKiB << (bucket / 8 - 1);
  return (64 + (bucket - kFirstFineBucket) % 64) * kKiB << (8 + (bucket - kFirstFineBucket) / 64);
}
static_assert(bytes_of_bucket(bucket_of(16 * kMiB - 1) + 1) == 16 * kMiB);
static_assert(bytes_of_bucket(bucket_of(3 * kGiB)) == 3 * kGiB);

}  // namespace epochalloc::records
