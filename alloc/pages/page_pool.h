// A pool of page runs that all threads share. It prefers cached pages, and then low addresses.
#pragma once

#include <optional>
#include <span>

#include "alloc/pages/fill_watch.h"
#include "alloc/pages/page_map.h"
#include "alloc/pages/region.h"

namespace epochalloc {

struct PageRequest {
  size_t pages = 1;
  size_t alignment_pages = 1;
  size_t most_runs = 1;    // adjacent runs to take at once, if they are all cached
  size_t least_pages = 0;  // for a slab: accept a cached run this short rather than clean pages
};

struct Grant {
  Address start = 0;  // 0 on failure
  size_t pages = 0;
  size_t runs = 1;
  Extent stale = {};       // covers every byte of the run that may be nonzero
  bool has_clean = false;  // some pages are clean, so resident memory may grow
};

struct PoolCounters {
  Relaxed<uint64_t> taken_pages;
  Relaxed<uint64_t> refaulted_pages;  // clean pages taken after as many had been released
  Relaxed<uint64_t> refault_ns;
  Relaxed<uint64_t> release_calls;
  Relaxed<uint64_t> released_pages;
  Relaxed<uint64_t> release_ns;
};

// Placement is in page_pool.cpp, release in page_release.cpp, and reservation in page_regions.cpp.
// Of the methods that change anything, only those that take or release make system calls.
class alignas(kCacheLineBytes) PagePool {
 public:
  constexpr PagePool(Os& os, PageMap& map, bool holds_large)
      : os_(os), map_(map), holds_large_(holds_large), fills_(os) {}

  Grant take(PageRequest request);
  // Takes the pages that follow a used run, if they are free.
  Grant extend(Region& region, Address run_end, size_t pages);
  void give(std::span<const Extent> runs);

  // The clock by which free pages expire.
  size_t tick() const { return tally_.tick.get(); }
  size_t advance_tick() { return tally_.tick.add_shared(1); }
  // Returns the pages released. Without `waits`, returns 0 if another thread is already releasing.
  size_t release(Cached which, size_t most_pages, bool waits);
  // Zeroes pages of a used run by releasing them. False if the kernel refuses.
  bool discard(Extent pages);
  void unmap_unused_regions(bool cached_too, bool waits = true);
  // Lets release() try again the pages that the kernel refused, and returns how many.
  size_t retry_refused() { return refused_pages_.exchange(0); }

  // The high-water mark of used pages. Each call resets that mark.
  size_t take_peak_pages() {
    const size_t peak_pages = peak_used_pages_.get();
    if (peak_pages > used_pages()) peak_used_pages_.set(used_pages());
    return peak_pages;
  }

  size_t dirty_pages() const { return tally_.dirty.get(); }
  size_t releasable_pages() const { return tally_.releasable.get(); }
  size_t used_once_pages() const { return tally_.used_once.get(); }
  size_t used_pages() const { return minus_or_zero(tally_.used.get(), in_flight_.pages.get()); }
  size_t pages_being_released() const { return in_flight_.cached_pages.get(); }
  // Releasable pages, minus those that the kernel refused to release, such as mlocked ones.
  size_t spare_pages() const { return minus_or_zero(releasable_pages(), refused_pages_.get()); }
  // Whether its empty regions take more than their share of a limit on address space.
  bool hoards_address_space() const { return tally_.unused_bytes.get() > most_unused_bytes_.get(); }
  size_t metadata_bytes() const { return metadata_bytes_.get(); }
  const PoolCounters& counters() const { return counters_; }
  bool sees_sparse_blocks() const { return fills_.sees_sparse_blocks(); }
  FillWatch& fills() { return fills_; }
  PoolLock& lock() { return lock_; }

  // For a recount, while no other thread is using the pool.
  const Region* regions() const { return regions_; }
  const PageTally& tally() const { return tally_; }

  // Frees the locks of threads lost in the fork. The next release finishes any that they had begun.
  void after_fork_in_child();

 private:
  struct Place {
    Region* region = nullptr;
    PageRange range;
  };
  // The batch that is being released. Its pages are marked used so that no thread takes them.
  struct InFlight {
    struct Item {
      PageRange range;
      PageRange huge_chunks = {};  // their MADV_HUGEPAGE is withdrawn before the release
      PageRange split_range = {};  // the part that lies in a huge page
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
  Grant occupy(Place place, PageRequest request, bool huge);
  PageRange mark_faulted(Place place, bool huge);

  bool begin_release(bool waits);
  size_t land_release();

  bool commit_through(Region& region, size_t end_page);
  bool add_region(PageRequest request);
  Region* map_region(size_t span_bytes, size_t needed_bytes);
  Region* take_unused_region(bool cached_too);
  void set_tagged(Chunk& chunk, bool tagged);

  Os& os_;
  PageMap& map_;
  const bool holds_large_;
  Relaxed<size_t> most_unused_bytes_{SIZE_MAX};
  Relaxed<size_t> refused_pages_;    // a hint, which a release also writes without the lock
  Relaxed<size_t> peak_used_pages_;  // a hint too, which the end of a message resets unlocked

  PoolLock lock_;  // guards the regions, and writes to the fields below except release counters
  Region* regions_ = nullptr;
  PageTally tally_;
  Relaxed<size_t> reserved_bytes_;
  Relaxed<size_t> metadata_bytes_;
  PoolCounters counters_;

  // Held across system calls by the one thread that is releasing. Every wait for it therefore has a
  // timeout, and fork does not take it.
  Lock releaser_;
  InFlight in_flight_;
  FillWatch fills_;
};

}  // namespace epochalloc
