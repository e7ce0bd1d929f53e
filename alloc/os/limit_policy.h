// How much to keep cached near a memory limit. Pure arithmetic, in bytes.
#pragma once

#include <algorithm>

#include "alloc/base/layout.h"

namespace epochalloc {

struct MemoryUse {
  uint64_t limit_bytes;
  uint64_t used_bytes;  // memory that the kernel cannot reclaim, including our cache
};

// The cache may fill what is free below 85% of the limit. The other 15% absorbs sudden growth.
constexpr uint64_t cache_ceiling(MemoryUse use, uint64_t cached_bytes) {
  return minus_or_zero(use.limit_bytes / 100 * 85, minus_or_zero(use.used_bytes, cached_bytes));
}

// The delay until the next check of the limit: the time in which growth at 4 bytes a nanosecond,
// about as fast as pages fault in, would fill the room between the cache and its ceiling.
constexpr uint64_t next_look_delay_ns(uint64_t ceiling_bytes, uint64_t cached_bytes) {
  return std::clamp(minus_or_zero(ceiling_bytes, cached_bytes) / 4, 10 * kMillisecondNs,
                    5 * kSecondNs);
}

}  // namespace epochalloc
