// Runs of pages for all threads: warm ones first, and low addresses first.
#pragma once

#include <optional>

#include "alloc/backend/budget.h"
#include "alloc/backend/demand.h"
#include "alloc/backend/page_map.h"
#include "alloc/backend/region.h"
#include "alloc/base/list.h"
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
  bool warm_only = false;
};

struct Grant {
  Address start = 0;      // 0 on failure
  Extent stale;           // holds every byte of the run that may not be zero
  bool has_cold = false;  // the heap's resident memory grew
  bool stale_has_cold = false;
};

struct ReleaseLimits {
  size_t keep_pages = 0;
  uint64_t deadline_ns = UINT64_MAX;
  size_t shortest_range_pages = 1;
};

struct ReleaseTotals {
  Relaxed<uint64_t> calls;
  Relaxed<uint64_t> bytes;
  Relaxed<uint64_t> nanoseconds;
};

// Placement is in page_pool.cpp, release in page_release.cpp, and reservation in page_regions.cpp.
// give() makes no system call, so it may be called under an arena's lock; the others may not.
class alignas(kCacheLineBytes) PagePool {
 public:
  constexpr PagePool(Os& os, PageMap& map, bool holds_large)
      : os_(os), map_(map), holds_large_(holds_large) {}

  Grant take(PageRequest request);
  // Takes the pages that follow a used run, if they are free.
  Grant extend(Region& region, Address run_end, PageRequest request);
  void give(Region& region, Extent run);
  // How many of the pages after a used run are cold; none if any is used.
  std::optional<size_t> cold_pages_after(Region& region, Address run_end, size_t pages);

  // Releases warm pages down to the limit, and returns how many.
  size_t release(ReleaseLimits limits);
  void unmap_unused_regions();

  // Closes the current cycle, if it drew pages, and updates the budget. A cycle that no epoch has
  // marked is left open for as long as epochs are marking others.
  void close_cycle(bool marked);
  void forget_demand();
  // The fewest releasable pages since the last call: nobody needed that many.
  size_t take_low_water();

  // Whether someone will release in time what goes unused. Only then may a huge page reach past the
  // run that it is faulted in for, or a modest streak of small runs be faulted in ahead.
  void set_watched(bool watched) { watched_.set(watched); }
  void allow_huge_pages(bool allowed) { huge_allowed_.set(allowed); }

  size_t dirty_pages() const { return tally_.dirty.get(); }
  size_t releasable_pages() const { return tally_.releasable.get(); }
  const ReleaseTotals& released() const { return released_; }
  size_t used_pages() const { return used_pages_.get(); }
  size_t peak_used_pages() const { return peak_used_pages_.get(); }
  size_t budget_pages() const { return budget_pages_.get(); }
  size_t cold_pages_this_cycle() const { return cold_streak_.get(); }
  uint64_t take_count() const { return take_count_.get(); }
  bool cycle_has_demand() const { return cycle_has_demand_.get(); }
  size_t pages_being_released() const { return pages_being_released_.get(); }
  // Threads that are releasing or unmapping. What they hold is neither free nor gone yet.
  size_t releaser_count() const { return releaser_count_.get(); }
  // Releasable pages, less those that the last release had to leave.
  size_t spare_pages() const { return minus_or_zero(tally_.releasable.get(), stuck_pages_.get()); }
  // Of those, how many were faulted in ahead of need, and have not had their chance yet.
  size_t pages_ahead() const { return pages_ahead_.get(); }
  size_t metadata_bytes() const { return metadata_bytes_.get(); }

  void lock_for_fork() { lock_.lock(); }
  void unlock_after_fork(bool in_child);

 private:
  struct Place {
    Region* region = nullptr;
    PageRange range;
  };
  // What is left to do for a run once the lock is dropped.
  struct Faults {
    Extent huge;
    Extent populate;
  };
  class ReleaseBatch;
  class Releaser {
   public:
    explicit Releaser(PagePool& pool) : count_(pool.releaser_count_) { count_.add_shared(1); }
    Releaser(const Releaser&) = delete;
    Releaser& operator=(const Releaser&) = delete;
    ~Releaser() { count_.add_shared(SIZE_MAX); }

   private:
    Relaxed<size_t>& count_;
  };

  Place find(View view, PageRequest request) const;
  Place choose(PageRequest request, bool huge) const;
  bool is_dense(PageRequest request) const;
  size_t huge_streak_pages() const;
  bool wants_huge(PageRequest request);
  Grant occupy(Place place, PageRequest request, Faults& faults);
  Faults plan_faults(Place place, PageRequest request);
  void fault_in(Faults faults, Address run_start);
  void record_take(size_t pages, bool has_cold);
  void end_cycle(bool marked);

  bool commit_through(Region& region, size_t end_page);
  bool add_region(PageRequest request);
  Region* map_region(size_t span_bytes, size_t needed_bytes);
  void set_tagged(Chunk& chunk, bool tagged);

  Os& os_;
  PageMap& map_;
  const bool holds_large_;
  Relaxed<bool> huge_allowed_{true};
  Relaxed<bool> watched_;

  Lock lock_;  // guards the regions, and all writes to what follows
  Region* regions_ = nullptr;
  Relaxed<size_t> reserved_bytes_;
  List<ReleaseBatch> batches_;  // being released; a forked child has to take them back
  PageTally tally_;
  Relaxed<size_t> used_pages_;
  Relaxed<size_t> peak_used_pages_;
  Relaxed<size_t> pages_being_released_;
  Relaxed<size_t> stuck_pages_;  // locked by the program, or in ranges too short to release
  Relaxed<size_t> pages_ahead_;
  Relaxed<size_t> metadata_bytes_;
  Relaxed<size_t> cold_streak_;  // cold pages taken in this cycle
  Relaxed<uint64_t> take_count_;
  size_t low_water_pages_ = 0;
  bool huge_works_ = false;  // at the last time it was wanted

  DemandMeter meter_;
  DemandHistory history_;
  uint64_t last_marked_ns_ = 0;
  Relaxed<bool> cycle_has_demand_;
  Relaxed<size_t> budget_pages_;

  ReleaseTotals released_;
  Relaxed<size_t> releaser_count_;
};

}  // namespace epochalloc
