// How many of one pool's pages the messages of the last few ticks have needed more than once.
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
    // Messages that run side by side each free only a part of what they need together. That shows
    // when use climbs back towards an earlier peak.
    for (Tick& tick : ticks_) {
      const size_t level_pages = std::min(tick.peak_pages.get(), peak_pages);
      tick.rebound_pages.raise_to(minus_or_zero(level_pages, last_used_pages_.get()));
    }
    Tick& tick = ticks_[pool.tick() % kTicksToExpire];
    tick.needs.add(minus_or_zero(peak_pages, used_pages));
    tick.peak_pages.raise_to(peak_pages);
    last_used_pages_.set(used_pages);
  }

  // Forgets the oldest tick, whose place the new one takes.
  void begin_tick(size_t number) {
    Tick& tick = ticks_[number % kTicksToExpire];
    for (Relaxed<size_t>* pages :
         {&tick.needs.largest, &tick.needs.second, &tick.peak_pages, &tick.rebound_pages}) {
      pages->set(0);
    }
  }

  // The second-largest message's need, or the largest rebound if that is more.
  size_t pages() const {
    TwoLargest all;
    size_t rebound_pages = 0;
    for (const Tick& tick : ticks_) {
      for (const size_t need : {tick.needs.largest.get(), tick.needs.second.get()}) all.add(need);
      rebound_pages = std::max(rebound_pages, tick.rebound_pages.get());
    }
    return std::max(all.second.get(), rebound_pages);
  }

 private:
  struct TwoLargest {
    Relaxed<size_t> largest, second;
    void add(size_t pages) {
      second.raise_to(std::min(pages, largest.get()));
      largest.raise_to(pages);
    }
  };
  // About the messages that ended in one tick.
  struct Tick {
    TwoLargest needs;               // how far use had fallen from its peak when each ended
    Relaxed<size_t> peak_pages;     // the highest of those peaks
    Relaxed<size_t> rebound_pages;  // the longest climb back towards it, between two later ends
  };

  Tick ticks_[kTicksToExpire];
  Relaxed<size_t> last_used_pages_;  // when the latest message ended
};

}  // namespace epochalloc
