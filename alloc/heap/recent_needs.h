// How many of one pool's pages the messages of the last few ticks needed.
//
// What a message needed is how far the used pages have fallen from their peak when it ends.
// Messages that ran side by side needed their pages at once, and they end one after another. So a
// message that mostly frees pages which were in use when the previous one ended adds to that one's
// need.
#pragma once

#include <algorithm>

#include "alloc/pages/page_pool.h"

namespace epochalloc {

// All of it is a hint, which any thread may write.
class RecentNeeds {
 public:
  void end_message(PagePool& pool) {
    const size_t peak_pages = pool.take_peak_pages();
    const size_t used_pages = pool.used_pages();
    const size_t before_pages = used_pages_.get();
    const size_t older_pages = minus_or_zero(before_pages, used_pages);
    const size_t own_pages = minus_or_zero(peak_pages, used_pages);
    if (2 * older_pages > own_pages) {
      latest_pages_.set(std::max(latest_pages_.get() + older_pages, own_pages));
    } else {
      ticks_[latest_slot_.get()].add(latest_pages_.get());
      latest_pages_.set(own_pages);
    }
    latest_slot_.set(pool.tick() % kTicksToExpire);
    used_pages_.set(used_pages);
  }

  // Forgets the oldest tick, whose slot `tick` takes over.
  void begin_tick(size_t tick) {
    const size_t slot = tick % kTicksToExpire;
    ticks_[slot].largest.set(0);
    ticks_[slot].second.set(0);
    if (latest_slot_.get() == slot) latest_pages_.set(0);
  }

  size_t second_largest_pages() const {
    TwoLargest all;
    all.add(latest_pages_.get());
    for (const TwoLargest& tick : ticks_) {
      for (const size_t pages : {tick.largest.get(), tick.second.get()}) all.add(pages);
    }
    return all.second.get();
  }

 private:
  struct TwoLargest {
    Relaxed<size_t> largest, second;
    void add(size_t pages) {
      second.raise_to(std::min(pages, largest.get()));
      largest.raise_to(pages);
    }
  };

  TwoLargest ticks_[kTicksToExpire];
  // The latest need stays out of ticks_ while further messages may add to it.
  Relaxed<size_t> latest_pages_;
  Relaxed<size_t> latest_slot_;
  Relaxed<size_t> used_pages_;  // when the latest message ended
};

}  // namespace epochalloc
