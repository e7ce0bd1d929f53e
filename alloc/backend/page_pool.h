// Runs of pages for all threads: cached ones first, and low addresses first.
#pragma once

#include <optional>
#include <span>

#include "alloc/backend/page_map.h"
#include "alloc/backend/prices.h"
#include "alloc/backend/region.h"
#include "alloc/backend/releaser.h"
#include "alloc/backend/retention_rule.h"
#include "alloc/backend/turnover.h"
#include "alloc/base/lock.h"
#include "alloc/os/os.h"

namespace epochalloc {

// How much of a run will be written, which decides whether faulting it in early can pay.
enum class Touch : uint8_t {
  kDense,    // all of it, soon
  kUnknown,  // perhaps only its start, like many of malloc's buffers
  kLazy,     // pages known to be zero are to be left alone
};

struct PageRequest {
  size_t pages = 1;
  Touch touch = Touch::kDense;
  size_t alignment_pages = 1;
  size_t most_runs = 1;  // of that length and end to end; all but the first must be cached
  bool cached_only = false;
};

struct Grant {
  Address start = 0;  // 0 on failure
  size_t runs = 1;
  Extent stale;            // holds every byte of the run that may not be zero
  bool has_clean = false;  // the heap's resident memory grew
  bool stale_has_clean = false;
};

struct ReleaseLimits {
  size_t keep_pages = 0;
  uint64_t deadline_ns = UINT64_MAX;
  bool waits = false;  // for a release that another thread has begun, rather than leave it to that
};

struct PoolCounters {
  Relaxed<uint64_t> release_calls;
  Relaxed<uint64_t> released_pages;
  Relaxed<uint64_t> release_ns;
  Relaxed<uint64_t> faulted_pages;
  Relaxed<uint64_t> refaulted_pages;  // those that stood in for released ones
  Relaxed<uint64_t> refault_ns;
};

// Placement is in page_pool.cpp, faulting in page_faults.cpp and page_prefault.cpp, release in
// page_release.cpp, and reservation in page_regions.cpp. Of the methods that change anything, only
// give() makes no system call.
class alignas(kCacheLineBytes) PagePool {
 public:
  constexpr PagePool(Os& os, PageMap& map, bool holds_large)
      : os_(os), map_(map), holds_large_(holds_large) {}

  Grant take(PageRequest request);
  // Takes the pages that follow a used run, if they are free.
  Grant extend(Region& region, Address run_end, PageRequest request);
  // How many of the pages after a used run are clean; none if any is used.
  std::optional<size_t> clean_pages_after(Region& region, Address run_end, size_t pages);
  void give(std::span<const Extent> runs);
  // For a run of whole OS pages that are no longer resident.
  void give_clean(Extent run);

  // Releases cached pages down to the limit, and returns how many.
  size_t release(ReleaseLimits limits);
  void unmap_unused_regions();
  // Lets release() try again the pages that the kernel refused.
  void retry_refused() { refused_pages_.set(0); }

  // Marks a chance to release. False if use has not changed since the last one.
  bool close_cycle();
  size_t fall_in_cycle() const { return minus_or_zero(cycle_high_.get(), used_pages()); }
  void restart_cycles();
  // Fades the curve, and returns it with today's price.
  PoolCosts costs(float fading);
  uint64_t spent_ns() const { return spent_ns_.get(); }
  // The fewest releasable pages since the last call: nobody needed that many.
  size_t take_low_water();
  void age_turnover();

  // Whether someone will release in time what goes unused. Only then may a huge page reach past the
  // run that it is faulted in for, or a modest streak of small runs be faulted in ahead.
  void set_watched(bool watched) { watched_.set(watched); }
  // Whether someone will call prefault(), on another core, until it returns false, when
  // wants_help().
  void set_helped(bool helped) { helped_.set(helped); }
  bool wants_help() const { return wants_help_.get(); }
  bool prefault();
  void allow_huge_pages(bool allowed) { huge_allowed_.set(allowed); }

  size_t dirty_pages() const { return tally_.dirty.get(); }
  size_t releasable_pages() const { return tally_.releasable.get(); }
  size_t used_pages() const { return minus_or_zero(tally_.used.get(), in_flight_.pages.get()); }
  size_t peak_used_pages() const { return peak_used_pages_.get(); }
  uint64_t take_count() const { return take_count_.get(); }
  size_t pages_being_released() const { return in_flight_.cached_pages.get(); }
  // Releasable pages, less those that the kernel has refused, as it does locked ones.
  size_t spare_pages() const { return minus_or_zero(releasable_pages(), refused_pages_.get()); }
  // Of those, how many were faulted in ahead of need, and have not had their chance yet.
  size_t pages_ahead() const { return pages_ahead_.get(); }
  size_t metadata_bytes() const { return metadata_bytes_.get(); }
  const PoolCounters& counters() const { return counters_; }
  uint64_t lock_acquisitions() const { return lock_.acquisitions(); }

  // Asserts that the totals match the bitmaps. No other thread may be using the pool.
  void recount() const;
  const Region* regions() const { return regions_; }

  void lock_for_fork() { lock_.lock(); }
  void unlock_after_fork() { lock_.unlock(); }
  // In a child: the next release takes over what a lost thread had begun. It takes no lock.
  void orphan_release();

 private:
  static constexpr size_t kLongestLeadPages = pages_for(4 * kMiB);

  struct Place {
    Region* region = nullptr;
    PageRange range;
  };
  // What is left to do for a run once the lock is dropped.
  struct Faults {
    Extent huge;
    Extent populate;
    Extent for_helper;
    Address first_clean = 0;
    size_t pages = 0;
    size_t refaulted_pages = 0;
    bool reuses_huge = false;
    float weight = 1;  // how much of their cost falls on the program
  };
  // Pages that are marked used while they are released or prefaulted, by one thread at a time.
  struct InFlight {
    struct Item {
      PageRange range;
      PageRange huge_chunks;  // whose advice is withdrawn first, or else it would outlive the pages
      PageRange split_range;  // the part that lies in a huge page
      size_t cached_pages = 0;
      bool whole_chunks = false;
      bool released = false;
    };
    Region* region = nullptr;
    Item items[32];
    size_t count = 0;
    Relaxed<size_t> pages;
    Relaxed<size_t> cached_pages;
  };
  class Release;

  Place find(View view, PageRequest request) const;
  Grant occupy(Place place, PageRequest request, bool huge_works, Faults& faults);
  Grant finish(Place place, Grant grant, const Faults& faults, Touch touch);

  bool is_dense(PageRequest request) const;
  // The small pool's huge pages are mostly split round survivors, and so never come back whole.
  bool reuses_huge() const { return holds_large_ && turnover_.is_cycling(); }
  bool wants_huge(PageRequest request) const;
  Faults plan_faults(Place place, PageRequest request, bool huge_works);
  void fault_in(const Faults& faults, Address run_start, Touch touch);
  float fault_in_huge(const Faults& faults, Address run_start);

  size_t lead_pages() const;
  static void share_with_helper(Faults& faults, Extent run);
  void ask_for_help(Place place, PageRequest request, const Faults& faults);
  Region* region_to_prefault() const;
  bool prefault_block();
  bool prefault_free_run();

  // It waits until the deadline for another thread to finish.
  bool begin_release(uint64_t deadline_ns = 0);
  size_t land_release();

  bool commit_through(Region& region, size_t end_page);
  bool add_region(PageRequest request);
  Region* map_region(size_t span_bytes, size_t needed_bytes);
  void set_tagged(Chunk& chunk, bool tagged);

  Os& os_;
  PageMap& map_;
  const bool holds_large_;
  Relaxed<bool> huge_allowed_{true};
  Relaxed<bool> watched_;
  Relaxed<bool> helped_;
  Relaxed<bool> wants_help_;
  Relaxed<bool> prefaulting_;
  Relaxed<int> waiting_releases_;  // to which prefaulting gives way

  PoolLock lock_;  // guards the regions, and writes to all from here to the curve
  Region* regions_ = nullptr;
  PageTally tally_;
  Relaxed<size_t> reserved_bytes_;
  Relaxed<size_t> peak_used_pages_;
  Relaxed<size_t> metadata_bytes_;
  Relaxed<uint64_t> take_count_;
  Relaxed<size_t> cycle_start_;
  Relaxed<size_t> cycle_high_;
  size_t low_water_pages_ = 0;
  Turnover turnover_;
  size_t small_since_huge_ = 0;  // pages faulted in since a new huge page was priced
  Extent to_prefault_;           // of a large block; or where the small pool last faulted
  RefaultCurve curve_;

  // Hints, which a release also writes without the lock.
  Relaxed<size_t> refused_pages_;
  Relaxed<size_t> pages_ahead_;
  Relaxed<size_t> fault_streak_;  // pages faulted in since any were released

  Releaser releaser_;
  InFlight in_flight_;
  Prices prices_;
  PoolCounters counters_;
  Relaxed<uint64_t> spent_ns_;
  Relaxed<uint64_t> lazy_grants_;
};

}  // namespace epochalloc
