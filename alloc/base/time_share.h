// Holds a recurring chore to a fixed share of elapsed time. Pure arithmetic.
#pragma once

#include <algorithm>

#include "alloc/base/layout.h"

namespace epochalloc {

// What seems to have cost more than a minute's wait was probably done while the process was
// stopped.
constexpr uint64_t wait_after_ns(uint64_t cost_ns, uint64_t parts) {
  return std::min(cost_ns * parts, 60 * kSecondNs);
}

class TimeShare {
 public:
  // One part in `parts`. Time that goes unused is saved up, for at most `memory_ns`.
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
