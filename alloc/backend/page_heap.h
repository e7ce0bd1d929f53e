// The two pools of pages, and the map over them.
#pragma once

#include <array>
#include <functional>

#include "alloc/backend/page_pool.h"

namespace epochalloc {

class PageHeap {
 public:
  // Runs this long are kept apart from small blocks, whose survivors would chop up their space
  // and split their huge pages.
  static constexpr size_t kLargePages = pages_for(256 * kKiB);

  constexpr PageHeap(Os& os, PageMap& map)
      : map_(map), pools_{PagePool(os, map, false), PagePool(os, map, true)} {}

  PageMap& map() const { return map_; }
  std::array<PagePool, 2>& pools() { return pools_; }
  PagePool& pool(bool large) { return pools_[large ? 1 : 0]; }

  Grant take(PageRequest request) { return pool(request.pages >= kLargePages).take(request); }

  // The pages' tags are already empty.
  void give(Extent run) {
    Region& region = *map_.region(run.start);
    pool(region.holds_large()).give(region, run);
  }

  // figure(pool), summed over both pools.
  template <class Figure>
  uint64_t total(Figure figure) const {
    return std::invoke(figure, pools_[0]) + std::invoke(figure, pools_[1]);
  }

 private:
  PageMap& map_;
  std::array<PagePool, 2> pools_;
};

}  // namespace epochalloc
