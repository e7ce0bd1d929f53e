#include "alloc/policy/budget.h"

#include <algorithm>
#include <functional>

namespace epochalloc {
namespace {

// Less than this is not worth a system call and its refaults.
constexpr size_t kSmallestBudget = pages_for(512 * kKiB);

// A trough may lie inside a message, so its periods understate what the message needs.
constexpr size_t rank_for(CycleKind kind) {
  if (!kind.marked) return 4;
  return kind.cheap_refault ? 8 : 4;
}

}  // namespace

void DemandHistory::add_cycle(size_t demand, uint64_t now_ns) {
  cycles_[cycle_count_++ % kRepeats] = demand;
  if (now_ns >= period_end_ns_ || cycles_in_period_ == kMostCyclesPerPeriod) {
    periods_[++period_count_ % kPeriods] = 0;
    period_end_ns_ = now_ns + kPeriodNs;
    cycles_in_period_ = 0;
  }
  ++cycles_in_period_;
  size_t& period = periods_[period_count_ % kPeriods];
  period = std::max(period, demand);
}

size_t DemandHistory::recurring(size_t rank) const {
  std::array<size_t, kPeriods> sorted = periods_;
  size_t* const ranked = sorted.data() + rank - 1;
  std::nth_element(sorted.data(), ranked, sorted.data() + kPeriods, std::greater{});
  return std::max(*ranked, std::ranges::min(cycles_));
}

size_t warm_budget(const DemandHistory& history, CycleKind kind) {
  const size_t demand = std::max(history.recurring(rank_for(kind)), kSmallestBudget);
  // Huge pages are released whole, so a budget between two would lose the second every cycle.
  if (kind.cheap_refault && demand > kSmallestBudget) return round_up(demand, kChunkPages);
  // Headroom, so that a working set which wavers by a few pages is left alone.
  return demand + demand / 8;
}

}  // namespace epochalloc
