// How much warm memory a cycle could have used. Pure arithmetic, in pages.
#pragma once

#include <algorithm>

#include "alloc/base/layout.h"

namespace epochalloc {

class DemandMeter {
 public:
  // `passed_over` is warm memory that was too scattered to serve this request. Counting it is
  // what lets the budget see churn, where use is level but blocks keep moving.
  void rose_to(size_t used, size_t passed_over) {
    high_ = std::max(high_, used);
    demand_ = std::max(demand_, used - low_ + std::min(passed_over, used / kChurnDivisor));
  }

  void fell_to(size_t used) { low_ = std::min(low_, used); }

  // True once use has risen and then lost half of that rise: the end of a message, most likely.
  bool is_trough(size_t used) const {
    return demand_ >= kSmallestSwing && 2 * (high_ - used) >= demand_;
  }

  // Returns the cycle's demand, and starts the next cycle.
  size_t restart(size_t used) {
    const size_t demand = demand_;
    low_ = high_ = used;
    demand_ = 0;
    return demand;
  }

 private:
  static constexpr size_t kChurnDivisor = 6;
  static constexpr size_t kSmallestSwing = pages_for(256 * kKiB);

  size_t low_ = 0;
  size_t high_ = 0;
  size_t demand_ = 0;
};

}  // namespace epochalloc
