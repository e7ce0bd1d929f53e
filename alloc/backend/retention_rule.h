// How much free memory to keep. Pure arithmetic, in pages and nanoseconds.
//
// Giving memory back may cost a share of the worker's busy time. For each budget on a ladder, a
// RefaultCurve counts the refaults that the recent past would have had. choose_budgets() then takes
// the smallest budgets whose refaults, at their measured price, fit the Allowance.
#pragma once

#include <algorithm>
#include <array>

#include "alloc/base/layout.h"

namespace epochalloc {

// One pool for small blocks, and one for large.
inline constexpr size_t kPoolCount = 2;
using Budgets = std::array<size_t, kPoolCount>;

// Four to each doubling. Less than the first is not worth a system call, and the last has no bound.
inline constexpr size_t kRungs = 64;
inline constexpr auto kRungPages = [] {
  std::array<float, kRungs> pages{};
  for (size_t rung = 0; rung < kRungs; ++rung) {
    pages[rung] = static_cast<float>(pages_for(128 * kKiB) * (4 + rung % 4) << rung / 4);
  }
  pages.back() = 1e12F;
  return pages;
}();

// A cycle runs from one chance to release to the next.
class RefaultCurve {
 public:
  // Use rose by `rise` pages from the cycle's start, and then fell by `fall`.
  void add_cycle(size_t rise, size_t fall) {
    const auto up = static_cast<float>(rise);
    const auto down = static_cast<float>(fall);
    // What even a heap that kept everything would lack is new demand, and no budget's fault.
    const float repeated = std::min(up, kept_.back());
    for (size_t rung = 0; rung < kRungs; ++rung) {
      const float reused = std::min(kept_[rung], repeated);
      refaults_[rung] += repeated - reused;
      kept_[rung] = std::min(kept_[rung] - reused + down, kRungPages[rung]);
    }
  }

  void fade(float factor) {
    for (float& pages : refaults_) pages = pages >= 1 ? pages * factor : 0;
  }
  // For when everything has gone back, whatever the budget.
  void drop_kept() { kept_ = {}; }

  float refaults(size_t rung) const { return refaults_[rung]; }

 private:
  std::array<float, kRungs> kept_{};
  std::array<float, kRungs> refaults_{};
};

// What may be spent over the recent past: the share of its busy time, and less after an overspend.
// So where a curve or a price is wrong, the promise is still kept.
class Allowance {
 public:
  // The past fades by a factor of e over this much busy time.
  static constexpr float kMemoryNs = 4e9F;

  constexpr explicit Allowance(float memory_ns = kMemoryNs) : memory_ns_(memory_ns) {}

  // Returns the factor by which the past has faded.
  float advance(float busy_ns, float spent_ns, float share) {
    const float factor = memory_ns_ / (memory_ns_ + busy_ns);
    earned_ns_ = (earned_ns_ + share * busy_ns) * factor;
    debt_ns_ = std::max(debt_ns_ + spent_ns - share * busy_ns, 0.0F);
    return factor;
  }
  void forgive() { debt_ns_ = 0; }

  // It shrinks smoothly, so that one dear burst does not make the heap keep all that it ever
  // needed.
  float nanoseconds() const {
    return earned_ns_ >= 1 ? earned_ns_ * earned_ns_ / (earned_ns_ + 2 * debt_ns_) : 0;
  }
  bool is_deep_in_debt() const { return debt_ns_ > 2 * earned_ns_; }

 private:
  float memory_ns_;
  float earned_ns_ = 0;
  float debt_ns_ = 0;
};

struct PoolCosts {
  RefaultCurve curve;
  float page_price_ns = 0;  // to release a page and fault it in again
};

// What the whole allowance must buy, to be worth spending. No budget is cut at a dearer rate.
constexpr size_t pages_worth_buying(size_t used_pages) {
  return std::clamp(used_pages / 8, pages_for(4 * kMiB), pages_for(32 * kMiB));
}

// Starts from the least, and raises whichever budget saves the most time for its memory. It stops
// early once they come to `most_pages`.
inline Budgets choose_budgets(const std::array<PoolCosts, kPoolCount>& pools, float allowance_ns,
                              size_t used_pages = 0, size_t most_pages = SIZE_MAX) {
  const float dearest_page_ns = allowance_ns / static_cast<float>(pages_worth_buying(used_pages));
  std::array<size_t, kPoolCount> rungs{};
  const auto cost_ns = [&](size_t pool, size_t steps_up) {
    return pools[pool].curve.refaults(rungs[pool] + steps_up) * pools[pool].page_price_ns;
  };
  const auto saving_per_page = [&](size_t pool) {
    if (cost_ns(pool, 0) == 0) return -1.0F;
    return (cost_ns(pool, 0) - cost_ns(pool, 1)) /
           (kRungPages[rungs[pool] + 1] - kRungPages[rungs[pool]]);
  };
  // It ends, because the last rung has no refaults.
  while (kRungPages[rungs[0]] + kRungPages[rungs[1]] < static_cast<float>(most_pages)) {
    const size_t best = saving_per_page(1) > saving_per_page(0) ? 1 : 0;
    const bool fits = cost_ns(0, 0) + cost_ns(1, 0) <= allowance_ns;
    if (fits && saving_per_page(best) <= dearest_page_ns) break;
    ++rungs[best];
  }
  return {static_cast<size_t>(kRungPages[rungs[0]]), static_cast<size_t>(kRungPages[rungs[1]])};
}

}  // namespace epochalloc
