// Feeds the retention rule, and holds its answer within the bounds that come from outside.
#pragma once

#include "alloc/backend/page_heap.h"
#include "alloc/base/settings.h"

namespace epochalloc {

// Any thread may call these, with no lock held.
class Retention {
 public:
  constexpr Retention(Os& os, PageHeap& pages) : os_(os), pages_(pages) {}

  void configure(const Settings& settings);
  // For both pools together, as a memory limit nears. It overrides all else.
  void set_ceiling(size_t pages) { ceiling_pages_.set(pages); }
  size_t ceiling_pages() const { return ceiling_pages_.get(); }
  // What each pool keeps even when idle or asked to purge, where releases do harm.
  void set_floor(size_t pages) { floor_pages_.set(pages); }

  // Applies the rule afresh, unless it has just been applied or another thread is at it.
  void update();
  // The worker has gone idle, and everything is about to go back.
  void restart();

  // What a pool may keep cached. Without `budgeted`, only the floor counts.
  size_t keep_pages(size_t pool, bool budgeted) const {
    // Of a figure for both, small pages have first call, since they cost more to fault in again.
    // Only what the rule has given large ones of a fixed budget comes before that.
    const size_t claimed =
        is_fixed()
            ? std::min({budget_pages_[kLargePool].get(), pages_.pool(kLargePool).releasable_pages(),
                        minus_or_zero(shared_pages(), floor_pages_.get())})
            : 0;
    const size_t small =
        std::min(own_pages(kSmallPool, budgeted), minus_or_zero(shared_pages(), claimed));
    if (pool == kSmallPool) return small;
    const size_t taken = std::min(small, pages_.pool(kSmallPool).releasable_pages());
    return std::min(own_pages(kLargePool, budgeted),
                    shared_pages() - std::min(taken, shared_pages()));
  }
  size_t total_pages(bool budgeted) const {
    return std::min(own_pages(kSmallPool, budgeted) + own_pages(kLargePool, budgeted),
                    shared_pages());
  }

  bool is_fixed() const { return fixed_pages_.get() != kNone; }
  bool keeps_nothing() const { return fixed_pages_.get() == 0; }
  // Then there is no time to spend on releases that the rule did not ask for.
  bool is_overspent() const { return !is_fixed() && !within_means_.get(); }
  uint64_t busy_ns() const { return busy_ns_.get(); }

  // A thread that was lost in a fork may have held the lock.
  void after_fork_in_child() { lock_.unlock(); }

 private:
  static constexpr size_t kNone = SIZE_MAX / 4;

  size_t shared_pages() const {
    return std::min(ceiling_pages_.get(), std::max(fixed_pages_.get(), 2 * floor_pages_.get()));
  }
  size_t own_pages(size_t pool, bool budgeted) const {
    const size_t wanted = is_fixed() ? kNone : budget_pages_[pool].get();
    return std::min(std::max(budgeted ? wanted : 0, floor_pages_.get()), shared_pages());
  }

  Os& os_;
  PageHeap& pages_;
  Relaxed<size_t> fixed_pages_{kNone};
  Relaxed<size_t> ceiling_pages_{kNone};
  Relaxed<size_t> floor_pages_;
  Relaxed<float> share_{static_cast<float>(Settings{}.release_share)};

  Lock lock_;  // guards writes to what follows; nobody waits for it
  Relaxed<size_t> budget_pages_[kPoolCount];
  Relaxed<bool> within_means_;
  Relaxed<uint64_t> busy_ns_;
  Relaxed<uint64_t> updated_ns_;
  uint64_t cpu_ns_ = 0;
  uint64_t spent_ns_ = 0;
  Allowance allowance_;
};

}  // namespace epochalloc
