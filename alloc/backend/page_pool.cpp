#include "alloc/backend/page_pool.h"

#include <algorithm>

namespace epochalloc {

Grant PagePool::take(PageRequest request) {
  std::optional<bool> huge_works;
  while (true) {
    std::unique_lock guard(lock_);
    Place place = find(View::kCached, request);
    if (place.region == nullptr) {
      if (request.cached_only) return {};
      if (wants_huge(request)) {
        if (!huge_works) {
          guard.unlock();
          huge_works = os_.has_huge_pages();
          continue;
        }
        if (*huge_works) place = find(View::kCheap, request);
      }
      if (place.region == nullptr) place = find(View::kFree, request);
    }
    if (place.region != nullptr) {
      Faults faults;
      const Grant grant = occupy(place, request, huge_works.value_or(false), faults);
      guard.unlock();
      return finish(place, grant, faults, request.touch);
    }
    guard.unlock();
    if (!add_region(request)) return {};
  }
}

Grant PagePool::extend(Region& region, Address run_end, PageRequest request) {
  const Place place{&region, {region.page_of(run_end), region.page_of(run_end) + request.pages}};
  if (place.range.end > region.page_count()) return {};
  const bool huge_works = request.pages >= kChunkPages / 2 && os_.has_huge_pages();
  std::unique_lock guard(lock_);
  if (next_set(place.range.first, place.range.end, region.used_words()) != place.range.end) {
    return {};
  }
  Faults faults;
  const Grant grant = occupy(place, request, huge_works, faults);
  guard.unlock();
  return finish(place, grant, faults, request.touch);
}

std::optional<size_t> PagePool::clean_pages_after(Region& region, Address run_end, size_t pages) {
  const PageRange range{region.page_of(run_end), region.page_of(run_end) + pages};
  if (range.end > region.page_count()) return std::nullopt;
  const PoolGuard guard(lock_);
  if (next_set(range.first, range.end, region.used_words()) != range.end) return std::nullopt;
  return pages - region.count_dirty(range);
}

void PagePool::give(std::span<const Extent> runs) {
  const PoolGuard guard(lock_);
  for (const Extent run : runs) {
    Region& region = *map_.region(run.start);
    EPOCHALLOC_ASSERT(region.holds_large() == holds_large_ && map_.tag(run.start).empty());
    region.mark_free(region.range_of(run));
  }
}

void PagePool::give_clean(Extent run) {
  Region& region = *map_.region(run.start);
  const PoolGuard guard(lock_);
  region.mark_clean(region.range_of(run));
  region.mark_free(region.range_of(run));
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

Grant PagePool::occupy(Place place, PageRequest request, bool huge_works, Faults& faults) {
  Region& region = *place.region;
  PageRange range = place.range;
  Grant grant{.start = region.extent_of(range).start, .stale = region.extent_of(range)};
  grant.has_clean = next_clear(range.first, range.end, region.dirty_words()) != range.end;
  const size_t cached_before = tally_.cached.get();
  if (grant.has_clean) {
    const size_t stale_first = next_set(range.first, range.end, region.dirty_words());
    const size_t stale_end = past_last_set(stale_first, range.end, region.dirty_words());
    grant.stale = region.extent_of({stale_first, stale_end});
    grant.stale_has_clean = next_clear(stale_first, stale_end, region.dirty_words()) != stale_end;
    faults = plan_faults(place, request, huge_works);
    // Cached pages that were too scattered to serve count as needed, so the rule sees churn.
    cycle_high_.set(std::max(cycle_high_.get(), used_pages() + tally_.cached.get()));
  }
  if (request.most_runs > 1) {
    // Staying within the chunk keeps to what the first run's commit covers.
    const size_t limit =
        std::min(range.first + request.most_runs * request.pages, round_up(range.end, kChunkPages));
    grant.runs =
        (next_clear(range.end, limit, region.cached_words()) - range.first) / request.pages;
    range.end = range.first + grant.runs * request.pages;
  }
  region.mark_used(range);
  take_count_.add(1);
  cycle_high_.set(std::max(cycle_high_.get(), used_pages()));
  peak_used_pages_.set(std::max(peak_used_pages(), used_pages()));
  pages_ahead_.set(std::min(minus_or_zero(pages_ahead() + tally_.cached.get(), cached_before),
                            kLongestLeadPages + kChunkPages));
  ask_for_help(place, request, faults);
  low_water_pages_ = std::min(low_water_pages_, releasable_pages());
  refused_pages_.set(std::min(refused_pages_.get(), releasable_pages()));

  const size_t first_chunk = range.first / kChunkPages;
  const size_t last_run_chunk = (range.end - request.pages) / kChunkPages;
  set_tagged(region.chunk(first_chunk), true);
  set_tagged(region.chunk(last_run_chunk), true);
  if (request.pages >= kChunkPages) {
    // The program may advise huge pages on a run this long, as numpy does.
    for (size_t index = first_chunk; index * kChunkPages < range.end; ++index) {
      region.chunk(index).huge = true;
    }
  }
  return grant;
}

// Even cached pages may need committing: another thread may be about to fault them in ahead.
Grant PagePool::finish(Place place, Grant grant, const Faults& faults, Touch touch) {
  if (!commit_through(*place.region, place.range.end)) {
    const Extent taken{grant.start, grant.runs * place.range.count() * kPageBytes};
    give({&taken, 1});
    return {};
  }
  if (grant.has_clean) fault_in(faults, grant.start, touch);
  return grant;
}

bool PagePool::close_cycle() {
  if (cycle_high_.get() == cycle_start_.get() && fall_in_cycle() == 0) return false;
  const PoolGuard guard(lock_);
  curve_.add_cycle(cycle_high_.get() - cycle_start_.get(), fall_in_cycle());
  cycle_start_.set(used_pages());
  cycle_high_.set(used_pages());
  return true;
}

void PagePool::restart_cycles() {
  close_cycle();
  const PoolGuard guard(lock_);
  curve_.drop_kept();
}

PoolCosts PagePool::costs(float fading) {
  const PoolGuard guard(lock_);
  curve_.fade(fading);
  return {curve_, prices_.refault.page_ns() + prices_.release.page_ns()};
}

size_t PagePool::take_low_water() {
  const PoolGuard guard(lock_);
  return std::min(std::exchange(low_water_pages_, releasable_pages()), releasable_pages());
}

void PagePool::recount() const {
  PageTally found;
  for (const Region* region = regions_; region != nullptr; region = region->next) {
    region->recount(found);
  }
  for ([[maybe_unused]] const auto figure :
       {&PageTally::used, &PageTally::dirty, &PageTally::cached, &PageTally::releasable,
        &PageTally::pinned_chunks}) {
    EPOCHALLOC_ASSERT((found.*figure).get() == (tally_.*figure).get());
  }
}

}  // namespace epochalloc
