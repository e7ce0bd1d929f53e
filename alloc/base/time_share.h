// A time budget: limits a recurring task to a fixed share of elapsed time.
#pragma once

#include <algorithm>

#include "alloc/base/layout.h"

namespace epochalloc {

// The delay that keeps a task to one part in `parts` of the time. It is capped at a minute, because
// a larger cost probably includes time during which the process was suspended.
constexpr uint64_t wait_after_ns(uint64_t cost_ns, uint64_t parts) {
  return std::min(cost_ns * parts, 60 * kSecondNs);
}

class TimeShare {
 public:
  // The task gets one part in `parts`. Budget unused in the last `memory_ns` can be spent later.
  constexpr TimeShare(uint64_t parts, uint64_t memory_ns) : parts_(parts), memory_ns_(memory_ns) {}

  uint64_t next_ns() const { return next_ns_; }
  bool allows(uint64_t now_ns) const { return now_ns >= next_ns_; }

  void charge(uint64_t start_ns, uint64_t cost_ns) {
    next_ns_ =
        std::max(next_ns_, minus_or_zero(start_ns, memory_ns_)) + wait_after_ns(cost_ns, parts_);
  }

 private:
  uint64_t parts_;
  uint64_t memory_ns_;
  uint64_t next_ns_ = 0;
};

}  // namespace epochalloc
