// Decides when warm pages go back to the kernel: at the end of an epoch, after a free outside one,
// at a new peak, as time passes, and on request.
#pragma once

#include <optional>

#include "alloc/backend/allowance.h"
#include "alloc/base/settings.h"
#include "alloc/frontend/cache_registry.h"

namespace epochalloc {

// The heap starts *at rest*: it has no warm budget, so frees release at once and nothing needs
// watching. When that proves costly it asks to be woken. Whoever wakes it must then call tick()
// until that says it is at rest again, unless the idle release is turned off.
//
// Every method is called with no lock held, from outside any cache.
class Reclaimer {
 public:
  constexpr Reclaimer(Os& os, PageHeap& pages, SmallBlocks& blocks, CacheRegistry& caches)
      : os_(os), pages_(pages), blocks_(blocks), caches_(caches) {}

  void configure(const Settings& settings);
  // Bounds the budget from outside, as a memory limit nears, and releases what is over the
  // bound. None lifts it.
  void cap_budget(std::optional<size_t> bytes);
  // For when something hooks madvise and makes each call costly: release seldom, in long ranges.
  // Only the cap takes a pool below `floor_bytes`, even when idle or asked to purge.
  void release_sparingly(bool sparing, size_t floor_bytes = 0) {
    sparing_.set(sparing);
    floor_pages_.set(sparing ? floor_bytes / kPageBytes : 0);
  }

  void after_free(ThreadCache* cache = nullptr) {
    if (!deferring_.get() && (has_excess(false, slack_pages(false)) ||
                              has_excess(true, slack_pages(true)))) [[unlikely]] {
      release_after_free(cache);
    }
  }
  void after_growth(const ThreadCache* cache);
  // Whether after_growth() has been called since forget_growth().
  bool has_grown() const { return grown_.get(); }
  void forget_growth() { grown_.set(false); }

  // Makes no system call, and takes no lock, if the epoch drew no pages and left none over.
  void end_epoch(ThreadCache* cache);

  // Releases all that it can, and returns the bytes.
  size_t purge(ThreadCache* cache);
  // For an allocation that has failed: purges, and gives back empty regions.
  void make_room(ThreadCache* cache);

  bool wants_waking() const { return wants_waking_.get(); }
  bool at_rest() const { return !awake_.get(); }
  void wake();
  void decline_waking() { wants_waking_.set(false); }
  // Forgets recent demand, and purges.
  void rest(ThreadCache* cache);
  // False once demand has been absent for the idle time, and the heap is at rest.
  bool tick();
  uint64_t tick_interval_ns() const;

  size_t budget_bytes() const { return allowance().total_pages() * kPageBytes; }
  size_t peak_resident_pages() const { return peak_dirty_pages_.get(); }
  uint64_t longest_pause_ns() const { return longest_pause_ns_.get(); }

 private:
  // How far frees may run past the budget, so that their pages are released in batches.
  static constexpr size_t kSlackPages = pages_for(512 * kKiB);
  static constexpr size_t kAutomatic = SIZE_MAX;

  Allowance allowance() const;
  size_t keep_pages(bool large) const;
  size_t slack_pages(bool large) const { return kSlackPages + pages_.pool(large).pages_ahead(); }
  bool has_excess(bool large, size_t slack_pages) const {
    const size_t spare = pages_.pool(large).spare_pages();
    return spare > slack_pages && spare - slack_pages > keep_pages(large);
  }
  void set_awake(bool awake);
  bool any_epoch_is_open() const;
  bool is_worth_waking(const ThreadCache* cache) const;
  void release_after_free(ThreadCache* cache);
  uint64_t pause_deadline_ns(uint64_t start_ns) const;
  void release_at_epoch_end();
  size_t release(bool large, size_t keep_pages, uint64_t deadline_ns = UINT64_MAX);
  size_t release_all(ThreadCache* cache);
  void unmap_unused(bool after_releasers);
  void empty_own(ThreadCache* cache);
  void tidy(ThreadCache* cache, bool may_sleep);

  Os& os_;
  PageHeap& pages_;
  SmallBlocks& blocks_;
  CacheRegistry& caches_;

  Relaxed<size_t> retain_pages_{kAutomatic};
  Relaxed<size_t> cap_pages_{SIZE_MAX};
  Relaxed<uint64_t> idle_ns_{kSecondNs};
  Relaxed<bool> ticks_{true};  // while awake
  Relaxed<bool> sparing_;
  Relaxed<size_t> floor_pages_;

  Relaxed<bool> awake_;
  Relaxed<bool> wants_waking_;
  Relaxed<bool> grown_;
  Relaxed<bool> deferring_;  // an open epoch's end, or else a tick, will release the excess
  Relaxed<size_t> released_at_rest_pages_;
  Relaxed<uint64_t> next_tidy_ns_;
  Relaxed<size_t> peak_dirty_pages_;
  Relaxed<size_t> peak_used_pages_;
  Relaxed<uint64_t> longest_pause_ns_;

  // Set by wake(), and then used by the one thread that ticks.
  struct Watch {
    uint64_t take_count = 0;
    uint64_t last_demand_ns = 0;
    uint64_t window_start_ns = 0;
    size_t unneeded_pages[2] = {};  // warm for the whole of this window, in each pool
  } watch_;
};

}  // namespace epochalloc
