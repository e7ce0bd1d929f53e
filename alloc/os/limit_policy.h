// How much to keep cached near a memory limit. Pure arithmetic, in bytes.
#pragma once

#include <algorithm>

#include "alloc/base/layout.h"

namespace epochalloc {

struct MemoryUse {
  uint64_t limit_bytes;
  uint64_t used_bytes;  // what the kernel cannot simply drop; it includes our cache
};

// The cache may fill what is left below 85% of the limit. The rest is for growth between looks.
constexpr uint64_t cache_ceiling(MemoryUse use, uint64_t cached_bytes) {
  return minus_or_zero(use.limit_bytes / 100 * 85, minus_or_zero(use.used_bytes, cached_bytes));
}

// Soon enough that growth at 4 bytes a nanosecond, about as fast as pages fault in, is seen before
// it has used up the allowance that the cache leaves spare.
constexpr uint64_t next_look_delay_ns(uint64_t ceiling_bytes, uint64_t cached_bytes) {
  return std::clamp(minus_or_zero(ceiling_bytes, cached_bytes) / 4, 10 * kMillisecondNs,
                    5 * kSecondNs);
}

}  // namespace epochalloc
