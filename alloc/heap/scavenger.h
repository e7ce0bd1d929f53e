// The release rule: which cached pages go back to the kernel, and when.
//
// When a message ends, free pages are released down to a budget: about what the second-largest
// message needed within the idle time (by default the last quarter second). A cached page is also
// released once it has been free for the idle time. Pages that were used only once in that time are
// released mid-message if the cache is 16 MiB over budget. The cache also shrinks rather than raise
// the heap's high-water mark. Three things override the budget: EPOCHALLOC_RETAIN, the ceiling near
// a memory limit, and the floor for UCX.
#pragma once

#include "alloc/base/settings.h"
#include "alloc/heap/recent_needs.h"
#include "alloc/heap/thread_registry.h"

namespace epochalloc {

// The heap starts *asleep*: it keeps no cache, so it needs no timer. Once it has faulted in a few
// MiB, wants_waking() becomes true. Unless the timer is turned off, whoever calls wake() must then
// call tick() at each tick_due_ns(), until tick() returns false.
//
// Every method is called with no lock held, from outside any thread heap. `own` may be null.
class Scavenger {
 public:
  constexpr Scavenger(Os& os, PageHeap& pages, SmallBlocks& blocks, ThreadRegistry& threads)
      : os_(os), pages_(pages), blocks_(blocks), threads_(threads) {}

  void configure(const Settings& settings);
  // The most that may be cached near a memory limit. It overrides the budget and the floor.
  void set_ceiling(size_t pages) { ceiling_pages_.set(std::min(pages, kUnbounded)); }
  // How much stays cached even on expiry or purge. It is set when releases leak memory in UCX.
  void set_floor(size_t pages) { floor_pages_.set(pages); }
  void release_over_ceiling() { release(Cached::kAll, ceiling_pages_.get()); }
  size_t floor_pages() const { return std::min(floor_pages_.get(), ceiling_pages_.get()); }

  void after_free();
  // Called after the heap has handed out `pages` pages, of which some or all were clean.
  void after_growth(ThreadHeap* own, size_t pages);
  // Between these two calls, `pages` used pages are being copied elsewhere and then freed. Only
  // the first few MiB of them count towards the high-water mark.
  void begin_move(size_t pages) { moving_pages_.add_shared(pages); }
  void end_move(size_t pages);
  bool has_grown() const { return grown_.get(); }
  void forget_growth() { grown_.set(false); }
  // Makes no system call, and takes no lock, if the message kept to the pages that its thread owns.
  void end_epoch(ThreadHeap* own);

  void flush_own(ThreadHeap* own);
  // Releases all that it can, and returns the bytes.
  size_t purge(ThreadHeap* own);
  // For when address space is short: takes what threads hold, and unmaps all that is empty.
  void make_room(ThreadHeap* own);

  bool wants_waking() const { return wants_waking_.get(); }
  bool is_asleep() const { return !awake_.get(); }
  void wake();
  void decline_waking() { wants_waking_.set(false); }
  // Goes to sleep without locking or purging, and asks to be woken again if much is cached.
  void stop_watching();
  // Goes to sleep and purges the cache.
  void fall_asleep(ThreadHeap* own);
  uint64_t tick_due_ns() const { return tick_due_ns_.get(); }
  // Returns false once the heap has been quiet for the idle time and has gone to sleep.
  bool tick();

  // The most that one thread's run cache may hold.
  size_t run_cache_pages() const { return run_cache_pages_.get(); }
  // How much may stay cached between messages, even if it was used only once.
  size_t budget_pages() const;
  size_t peak_resident_pages() const { return peak_dirty_pages_.get(); }
  uint64_t longest_pause_ns() const { return longest_pause_ns_.get(); }

  // Runs `work`, which releases memory within a call by the program, and records the longest pause.
  template <class Work>
  void pause(Work work) {
    const uint64_t start_ns = os_.now_ns();
    work();
    longest_pause_ns_.raise_to(os_.now_ns() - start_ns);
  }

 private:
  static constexpr size_t kUnbounded = SIZE_MAX / 4;
  static constexpr size_t kIdleRunCachePages = pages_for(256 * kKiB);

  bool is_fixed() const { return fixed_pages_.get() != kUnbounded; }
  bool expires_inline() const { return !has_timer_.get() && !is_fixed() && !is_asleep(); }
  size_t spare_pages() const { return pages_.total(&PagePool::spare_pages); }
  size_t least_pages() const;
  size_t most_pages() const;
  size_t budget_pages(size_t pool) const;
  size_t used_once_excess() const;
  size_t release(Cached which, size_t keep_pages, bool waits = false);
  void release_excess(size_t used_once_pages, size_t keep_pages);
  void age(size_t ticks);
  void release_expired();
  void gather(ThreadHeap* own);
  void sweep(ThreadHeap* own);
  void keep_peak();
  void trim_at_epoch_end(ThreadHeap& own);
  void set_awake(bool awake);

  Os& os_;
  PageHeap& pages_;
  SmallBlocks& blocks_;
  ThreadRegistry& threads_;

  Relaxed<size_t> fixed_pages_{kUnbounded};
  Relaxed<size_t> ceiling_pages_{kUnbounded};
  Relaxed<size_t> floor_pages_;
  Relaxed<uint64_t> idle_ns_{kDefaultIdleNs};
  Relaxed<bool> has_timer_{true};  // while awake
  Relaxed<size_t> run_cache_pages_{kIdleRunCachePages};

  // Hints, which any thread may write.
  Relaxed<bool> awake_;
  Relaxed<bool> wants_waking_;
  Relaxed<bool> grown_;
  Relaxed<size_t> grown_pages_;  // since the heap last woke or fell asleep
  RecentNeeds needs_[kPoolCount];
  Relaxed<uint64_t> taken_pages_at_sweep_;
  Relaxed<uint64_t> next_sweep_ns_;
  Relaxed<uint64_t> next_flush_ns_;
  Relaxed<uint64_t> tick_due_ns_;
  Relaxed<size_t> peak_dirty_pages_;
  Relaxed<size_t> peak_used_pages_;
  Relaxed<size_t> moving_pages_;
  Relaxed<uint64_t> longest_pause_ns_;

  // Set by wake(), and then used by the one thread that ticks.
  uint64_t taken_pages_at_tick_ = 0;
  size_t quiet_ticks_ = 0;
};

}  // namespace epochalloc
