// How many warm pages each pool may keep, from all that has a say in it. Pure arithmetic.
#pragma once

#include <algorithm>
#include <optional>

#include "alloc/base/layout.h"

namespace epochalloc {

struct Allowance {
  // Where each release is costly, a pool keeps at least this much between messages.
  static constexpr size_t kSparingPages = pages_for(16 * kMiB);

  std::optional<size_t> retain_pages;  // a fixed budget for both pools; none: each follows demand
  size_t cap_pages = SIZE_MAX;         // for both pools, from a memory limit; it overrides the rest
  bool awake = false;                  // otherwise nothing would release what is kept
  bool sparing = false;
  size_t floor_pages = 0;  // if sparing, what a pool keeps even when idle or asked to purge
  size_t small_demand_pages = 0;
  size_t large_demand_pages = 0;
  size_t small_warm_pages = 0;

  // Where the two pools share one figure, small pages come first: they cost more to fault in again.
  constexpr size_t keep_pages(bool large) const {
    size_t own = SIZE_MAX;
    if (!retain_pages) own = large ? large_demand_pages : small_demand_pages;
    if (!awake) own = 0;
    const size_t least = sparing ? std::max(kSparingPages, floor_pages) : 0;
    size_t shared = std::min(cap_pages, std::max(retain_pages.value_or(SIZE_MAX), 2 * least));
    if (large && shared != SIZE_MAX) shared -= small_pages_kept();
    return std::min(std::max(own, least), shared);
  }

  constexpr size_t least_pages(bool large) const {
    return std::min(floor_pages, keep_pages(large));
  }

  constexpr size_t total_pages() const {
    const size_t small = retain_pages ? small_pages_kept() : keep_pages(false);
    return std::min(small + keep_pages(true), cap_pages);
  }

 private:
  constexpr size_t small_pages_kept() const {
    return std::min(keep_pages(false), small_warm_pages);
  }
};

}  // namespace epochalloc
