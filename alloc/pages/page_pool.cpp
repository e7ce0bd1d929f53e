#include "alloc/pages/page_pool.h"

#include <algorithm>

namespace epochalloc {
namespace {

// For the estimate in the stats: what faulting in 4 KiB typically costs in a virtual machine.
constexpr uint64_t kSmallFaultNs = 2000;
constexpr uint64_t kHugeFaultNs = 250;

// Whether FillWatch samples it. Slabs always fill up, and a small block cannot waste much.
bool is_watched(PageRequest request) {
  return request.least_pages == 0 && request.pages > pages_for(16 * kKiB);
}

}  // namespace

Grant PagePool::take(PageRequest request) {
  lock_.lock();
  Place place = find(View::kCached, request);
  if (place.region == nullptr && request.least_pages != 0 && request.least_pages < request.pages) {
    place = find(View::kCached, {.pages = request.least_pages});
    if (const Region* region = place.region) {
      place.range.end = next_clear(place.range.end, region->page_count(), region->cached_words());
    }
  }
  if (place.region != nullptr) return occupy(place, request, false);
  lock_.unlock();

  const bool huge =
      is_watched(request) && fills_.review(request.pages * kPageBytes) && holds_large_;
  do {
    lock_.lock();
    place = find(View::kFree, request);
    if (place.region != nullptr) return occupy(place, request, huge);
    lock_.unlock();
  } while (add_region(request));
  return {};
}

Grant PagePool::extend(Region& region, Address run_end, size_t pages) {
  const PageRange range{region.page_of(run_end), region.page_of(run_end) + pages};
  if (range.end > region.page_count()) return {};
  lock_.lock();
  if (next_set(range.first, range.end, region.used_words()) == range.end) {
    return occupy({&region, range}, {pages}, false);
  }
  lock_.unlock();
  return {};
}

void PagePool::give(std::span<const Extent> runs) {
  const PoolGuard guard(lock_);
  for (const Extent run : runs) {
    Region& region = *map_.region(run.start);
    EPOCHALLOC_ASSERT(region.holds_large() == holds_large_ && map_.tag(run.start).empty());
    region.give(region.range_of(run));
  }
}

PagePool::Place PagePool::find(View view, PageRequest request) const {
  const size_t padded_pages = request.pages + request.alignment_pages - 1;
  for (Region* region = regions_; region != nullptr; region = region->next) {
    if (const std::optional<size_t> found = region->find(view, padded_pages)) {
      const Address start = region->extent_of({*found, *found}).start;
      const size_t first = region->page_of(round_up(start, request.alignment_pages * kPageBytes));
      return {region, {first, first + request.pages}};
    }
  }
  return {};
}

// Takes the pages at `place`. The caller holds the lock, and this function unlocks it.
Grant PagePool::occupy(Place place, PageRequest request, bool huge) {
  Region& region = *place.region;
  PageRange range = place.range;
  const size_t pages = range.count();
  Grant grant{
      .start = region.extent_of(range).start, .pages = pages, .stale = region.extent_of(range)};
  grant.has_clean = next_clear(range.first, range.end, region.dirty_words()) != range.end;
  PageRange huge_chunks;
  if (grant.has_clean) {
    const size_t stale_first = next_set(range.first, range.end, region.dirty_words());
    const size_t stale_end = past_last_set(stale_first, range.end, region.dirty_words());
    grant.stale = region.extent_of({stale_first, stale_end});
    huge_chunks = mark_faulted(place, huge);
  } else if (request.most_runs > 1) {
    // Extra runs stay within the first run's last chunk, so they need no further commit.
    const size_t limit =
        std::min(range.first + request.most_runs * pages, round_up(range.end, kChunkPages));
    grant.runs = (next_clear(range.end, limit, region.cached_words()) - range.first) / pages;
    range.end = range.first + grant.runs * pages;
  }
  region.take(range, pages, is_watched(request) && fills_.sees_sparse_blocks());
  // The remainder of the last huge page stays marked used until MADV_HUGEPAGE has been applied, so
  // that a concurrent release cannot come before the advice.
  const PageRange rest{range.end, std::max(range.end, huge_chunks.end)};
  if (!rest.empty()) region.mark_used(rest);
  counters_.taken_pages.add(range.count());
  peak_used_pages_.raise_to(used_pages());
  refused_pages_.set(std::min(refused_pages_.get(), releasable_pages()));
  set_tagged(region.chunk(range.first / kChunkPages), true);
  set_tagged(region.chunk((range.end - pages) / kChunkPages), true);
  // The program may advise huge pages on a run this long, as numpy does.
  if (pages >= kChunkPages) region.mark_huge(range);
  lock_.unlock();

  const bool committed = commit_through(region, range.end);
  if (committed && grant.has_clean && is_watched(request)) {
    fills_.begin_trial(region.extent_of(range), region.extent_of(huge_chunks));
  }
  if (committed && rest.empty()) return grant;
  const PoolGuard guard(lock_);
  if (!committed) region.give(range);
  if (!rest.empty()) region.give_to_keep(rest);
  return committed ? grant : Grant{};
}

// Marks a run dirty. With `huge`, also marks and returns the wholly clean chunks that it overlaps.
PageRange PagePool::mark_faulted(Place place, bool huge) {
  Region& region = *place.region;
  size_t first = place.range.first / kChunkPages;
  size_t end = huge ? round_up(place.range.end, kChunkPages) / kChunkPages : first;
  while (first < end && !region.chunk(first).is_clean()) ++first;
  while (first < end && !region.chunk(end - 1).is_clean()) --end;
  const PageRange chunks =
      first < end ? PageRange{first * kChunkPages, end * kChunkPages} : PageRange{};
  const size_t dirty_before = dirty_pages();
  region.mark_dirty(place.range);
  region.mark_dirty(chunks);
  region.mark_huge(chunks);

  const size_t faulted = dirty_pages() - dirty_before;
  const size_t refaulted = std::min(
      faulted, minus_or_zero(counters_.released_pages.get(), counters_.refaulted_pages.get()));
  counters_.refaulted_pages.add(refaulted);
  counters_.refault_ns.add(refaulted * (chunks.empty() ? kSmallFaultNs : kHugeFaultNs));
  return chunks;
}

}  // namespace epochalloc
