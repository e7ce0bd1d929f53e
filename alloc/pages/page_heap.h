// All of a heap's pages: the two pools, the blocks with their own mapping, and the map over them.
#pragma once

#include <array>
#include <functional>

#include "alloc/pages/mappings.h"
#include "alloc/pages/page_pool.h"

namespace epochalloc {

inline constexpr size_t kSmallPool = 0;
inline constexpr size_t kLargePool = 1;
inline constexpr size_t kPoolCount = 2;

class PageHeap {
 public:
  // Runs at least this long have their own pool, because long-lived small blocks would fragment
  // their space and split their huge pages.
  static constexpr size_t kLargePages = pages_for(256 * kKiB);

  constexpr PageHeap(Os& os, PageMap& map)
      : pools_{PagePool(os, map, false), PagePool(os, map, true)}, map_(map), mappings_(os, map) {}

  PageMap& map() const { return map_; }
  std::array<PagePool, kPoolCount>& pools() { return pools_; }
  PagePool& pool(size_t index) { return pools_[index]; }
  size_t pool_at(Address address) const {
    return map_.region(address)->holds_large() ? kLargePool : kSmallPool;
  }
  Mappings& mappings() { return mappings_; }

  // Returns a run to its pool. The caller must have cleared its tags.
  void give(Extent run) { pools_[pool_at(run.start)].give({&run, 1}); }

  template <class Figure>
  uint64_t total(Figure figure) const {
    return std::invoke(figure, pools_[0]) + std::invoke(figure, pools_[1]);
  }
  uint64_t total(Relaxed<uint64_t> PoolCounters::*counter) const {
    return total([&](const PagePool& pool) { return (pool.counters().*counter).get(); });
  }
  size_t used_pages() const { return total(&PagePool::used_pages) + mappings_.used_pages(); }
  size_t dirty_pages() const { return total(&PagePool::dirty_pages) + mappings_.used_pages(); }
  size_t cached_pages() const {
    return total(&PagePool::releasable_pages) + total(&PagePool::pages_being_released);
  }

 private:
  std::array<PagePool, kPoolCount> pools_;
  PageMap& map_;
  Mappings mappings_;
};

// Batches runs that are being returned, merging adjacent ones, to take each pool's lock less often.
class PageReturns {
 public:
  explicit PageReturns(PageHeap& pages) : pages_(pages) {}
  PageReturns(const PageReturns&) = delete;
  PageReturns& operator=(const PageReturns&) = delete;
  ~PageReturns() { give(); }

  // Regions are never adjacent, so adjacent runs are in the same region and can be merged.
  void add(Extent run) {
    Extent& last = runs_[minus_or_zero(count_, 1)];
    if (count_ != 0 && (run.start == last.end() || run.end() == last.start)) {
      last = {std::min(run.start, last.start), last.bytes + run.bytes};
      return;
    }
    const size_t pool = pages_.pool_at(run.start);
    if (pool != pool_ || count_ == std::size(runs_)) give();
    pool_ = pool;
    runs_[count_++] = run;
  }

 private:
  void give() {
    if (count_ != 0) pages_.pool(pool_).give({runs_, std::exchange(count_, 0)});
  }

  PageHeap& pages_;
  size_t pool_ = kSmallPool;
  size_t count_ = 0;
  Extent runs_[32];
};

}  // namespace epochalloc
