#include "alloc/backend/budget.h"

#include <algorithm>
#include <functional>
#include <numeric>

namespace epochalloc {
namespace {

// Less than this is not worth a system call and its refaults.
constexpr size_t kSmallestBudget = pages_for(512 * kKiB);
// Blocks that live for many messages make use drift up and down, which no one cycle's demand shows.
constexpr size_t kLargestDriftAllowance = pages_for(4 * kMiB);

struct Rule {
  uint64_t period_ns;
  size_t most_cycles_per_period;
  size_t rank;
};

// One message may hold several troughs, and each understates what the whole of it needs.
constexpr Rule kUnmarked{40 * kMillisecondNs, 256, 4};
constexpr Rule kMarked{10 * kMillisecondNs, 16, 5};
constexpr Rule kMarkedAndCheap{10 * kMillisecondNs, 16, 8};

constexpr Rule rule_for(CycleKind kind) {
  if (!kind.marked) return kUnmarked;
  return kind.cheap_refault ? kMarkedAndCheap : kMarked;
}

}  // namespace

void DemandHistory::add_cycle(size_t demand, uint64_t now_ns, CycleKind kind) {
  const Rule rule = rule_for(kind);
  cycles_[cycle_count_++ % kRepeats] = demand;
  if (now_ns >= period_end_ns_ || cycles_in_period_ >= rule.most_cycles_per_period) {
    periods_[++period_count_ % kPeriods] = 0;
    period_end_ns_ = now_ns + rule.period_ns;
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

size_t DemandHistory::turnover() const {
  return std::accumulate(periods_.begin(), periods_.end(), size_t{0}) - std::ranges::max(periods_);
}

size_t warm_budget(const DemandHistory& history, CycleKind kind) {
  const size_t demand = history.recurring(rule_for(kind).rank);
  const size_t floor = std::clamp(history.turnover(), kSmallestBudget, kLargestDriftAllowance);
  // Huge pages are released whole, so a budget between two would lose the second every cycle.
  if (kind.cheap_refault && kind.large_blocks && std::max(demand, floor) > kSmallestBudget) {
    return round_up(std::max(demand, floor), kChunkPages);
  }
  // Headroom, so that a working set which wavers by a few pages is left alone.
  return std::max(demand + demand / 16, floor);
}

}  // namespace epochalloc
