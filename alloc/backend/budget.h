// What to keep warm, from the demand of recent cycles. Pure arithmetic, in pages.
#pragma once

#include <array>

#include "alloc/base/layout.h"

namespace epochalloc {

struct CycleKind {
  bool marked;         // ended by an epoch, rather than found as a trough
  bool cheap_refault;  // huge pages can bring the memory back, at a fraction of the cost
  bool large_blocks = false;
};

// Demand is kept per period: one cycle or, where cycles are short, the largest of several. So the
// faster that messages come, the rarer the demand that still earns its place.
class DemandHistory {
 public:
  void add_cycle(size_t demand, uint64_t now_ns, CycleKind kind);

  // The demand that `rank` of the recent periods reached, or that all of the last few cycles did.
  // A lone spike is neither.
  size_t recurring(size_t rank) const;
  // The recent periods' demands added up, less the largest.
  size_t turnover() const;

 private:
  static constexpr size_t kPeriods = 16;
  static constexpr size_t kRepeats = 3;

  std::array<size_t, kPeriods> periods_{};
  std::array<size_t, kRepeats> cycles_{};
  size_t period_count_ = 0;
  size_t cycle_count_ = 0;
  size_t cycles_in_period_ = 0;
  uint64_t period_end_ns_ = 0;
};

size_t warm_budget(const DemandHistory& history, CycleKind kind);

}  // namespace epochalloc
