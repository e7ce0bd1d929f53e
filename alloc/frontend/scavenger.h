// Decides when cached pages go back to the kernel; Retention says how many. The moments are the end
// of an epoch, a free outside one, a new peak, the passing of time, and a request.
#pragma once

#include "alloc/backend/retention.h"
#include "alloc/frontend/thread_registry.h"

namespace epochalloc {

// The heap starts *at rest*: it has no budget, so frees release at once and nothing needs watching.
// Once it has faulted in a few MiB it asks to be woken. Whoever wakes it must then call tick()
// until that says it is at rest again, unless the idle release is turned off.
//
// Every method is called with no lock held, from outside any thread heap. `own` may be null.
class Scavenger {
 public:
  constexpr Scavenger(Os& os, PageHeap& pages, SmallBlocks& blocks, ThreadRegistry& threads)
      : os_(os), pages_(pages), blocks_(blocks), threads_(threads), retention_(os, pages) {}

  void configure(const Settings& settings);
  Retention& retention() { return retention_; }
  // For when a memory limit has lowered the ceiling.
  void release_over_ceiling();

  void after_free() {
    if (pages_.mappings().freed_pages() != 0 ||
        (!deferring_.get() && (is_due(kSmallPool) || is_due(kLargePool)))) [[unlikely]] {
      release_after_free();
    }
  }
  // For when an open epoch has gone without ending.
  void stop_deferring() { deferring_.set(false); }
  void after_growth();
  // Whether after_growth() has been called since forget_growth().
  bool has_grown() const { return grown_.get(); }
  void forget_growth() { grown_.set(false); }

  // Makes no system call, and takes no lock, if the message kept to the pages that its thread owns.
  void end_epoch(ThreadHeap* own);

  void flush_own(ThreadHeap* own);
  // Releases all that it can, and returns the bytes.
  size_t purge(ThreadHeap* own);
  // For an allocation that has failed: takes what threads hold, and unmaps all that is empty.
  void make_room(ThreadHeap* own);

  bool wants_waking() const { return wants_waking_.get(); }
  bool at_rest() const { return !awake_.get(); }
  void wake();
  void decline_waking() { wants_waking_.set(false); }
  // For when the ticks stop early. It takes no lock, and asks to be woken if anything is cached.
  void stop_watching();
  // The same, and purges. What the rule has learnt is kept.
  void rest(ThreadHeap* own);
  // False once demand has been absent for the idle time, and the heap is at rest.
  bool tick();
  uint64_t tick_interval_ns() const;

  // The most that one thread's run cache may hold.
  size_t run_cache_pages() const { return run_cache_pages_.get(); }
  size_t budget_bytes() const { return retention_.total_pages(awake_.get()) * kPageBytes; }
  size_t peak_resident_pages() const { return peak_dirty_pages_.get(); }
  uint64_t longest_pause_ns() const { return longest_pause_ns_.get(); }

 private:
  // How far frees may run past the budget, so that their pages are released in batches.
  static constexpr size_t kSlackPages = pages_for(512 * kKiB);
  static constexpr size_t kLeastRunCachePages = pages_for(256 * kKiB);

  class Pause;

  size_t keep_pages(size_t pool) const { return retention_.keep_pages(pool, awake_.get()); }
  bool has_excess(size_t pool, size_t slack_pages) const {
    const size_t spare = pages_.pool(pool).spare_pages();
    return spare > slack_pages && spare - slack_pages > keep_pages(pool);
  }
  // A run of messages that each add to the heap goes on into what has been faulted in ahead.
  size_t ahead_pages(size_t pool) const {
    const bool may_spare = pool == kSmallPool && !at_rest() && !retention_.is_fixed() &&
                           keep_pages(pool) < retention_.ceiling_pages();
    return may_spare ? pages_.pool(pool).pages_ahead() : 0;
  }
  // The rule must also hear of the falls that leave nothing to release.
  bool is_due(size_t pool) const {
    return pages_.pool(pool).fall_in_cycle() >= kSlackPages ||
           has_excess(pool, kSlackPages + pages_.pool(pool).pages_ahead());
  }
  // A release that ends just as the heap comes to rest may leave the flag behind.
  bool has_backlog() const { return backlog_.get() && !at_rest(); }
  void set_awake(bool awake);
  void close_cycles();
  bool defer_to_open_epoch();
  void release_after_free();
  size_t release_excess(uint64_t deadline_ns, bool spares_ahead = true);
  size_t gather(ThreadHeap* own);
  size_t release_all(ThreadHeap* own);
  void trim_at_epoch_end(ThreadHeap& own);
  void release_unneeded(uint64_t now_ns);

  Os& os_;
  PageHeap& pages_;
  SmallBlocks& blocks_;
  ThreadRegistry& threads_;
  Retention retention_;

  Relaxed<uint64_t> idle_ns_{kSecondNs};
  Relaxed<bool> ticks_{true};  // while awake
  Relaxed<size_t> run_cache_pages_{kLeastRunCachePages};

  Relaxed<bool> awake_;
  Relaxed<bool> wants_waking_;
  Relaxed<bool> grown_;
  Relaxed<bool> deferring_;  // an open epoch's end, or else a tick, will release the excess
  Relaxed<bool> backlog_;    // a release met its deadline, and the next tick will go on with it
  Relaxed<uint64_t> faulted_pages_at_rest_;
  Relaxed<uint64_t> next_flush_ns_;
  Relaxed<size_t> peak_dirty_pages_;
  Relaxed<size_t> peak_used_pages_;
  Relaxed<uint64_t> longest_pause_ns_;

  // Set by wake(), and then used by the one thread that ticks.
  struct Watch {
    uint64_t demand_count = 0;
    uint64_t faulted_pages = 0;
    uint64_t last_demand_ns = 0;
    uint64_t window_start_ns = 0;
    uint64_t window_start_busy_ns = 0;
  } watch_;
};

}  // namespace epochalloc
