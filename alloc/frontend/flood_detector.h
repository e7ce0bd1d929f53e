// Tells when a thread is building a large message of Python objects. Pure arithmetic.
#pragma once

#include <algorithm>

#include "alloc/base/layout.h"

namespace epochalloc {

// Slabs are the faster, and hold a small working set as tightly as anything. But each survivor of a
// flood pins a page for each of its sizes, so a flood goes into bump pages.
class FloodDetector {
 public:
  // `live_bytes` is what the thread has allocated, less what it has freed.
  bool update(int64_t live_bytes) {
    const int64_t change = live_bytes - extreme_bytes_;
    if (flooding_ ? change < -kFallBytes : change > kRiseBytes) flooding_ = !flooding_;
    extreme_bytes_ =
        flooding_ ? std::max(extreme_bytes_, live_bytes) : std::min(extreme_bytes_, live_bytes);
    return flooding_;
  }

  void restart(int64_t live_bytes) {
    flooding_ = false;
    extreme_bytes_ = live_bytes;
  }

 private:
  static constexpr int64_t kRiseBytes = 3 * kMiB;
  static constexpr int64_t kFallBytes = 64 * kKiB;

  bool flooding_ = false;
  int64_t extreme_bytes_ = 0;  // the highest in a flood, and the lowest since
};

}  // namespace epochalloc
