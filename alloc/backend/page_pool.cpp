#include "alloc/backend/page_pool.h"

#include <algorithm>

namespace epochalloc {
namespace {

// A huge page costs as much as some 60 small ones, and as much again to split round a survivor.
// So a cycle must first have faulted in this much; more for small blocks, which often survive.
constexpr size_t kLargeHugeStreak = pages_for(1 * kMiB);
constexpr size_t kSmallHugeStreak = pages_for(4 * kMiB);
constexpr size_t kGapDivisor = 4;

// Faulting ahead is a share of what the cycle has already faulted, so little of it is wasted.
constexpr size_t kAheadDivisor = 8;
constexpr size_t kMostPagesAhead = 64;
constexpr size_t kFewestPagesToPopulate = 4;
// Until then a new slab, of which one block may be all that is wanted, is left to fault by itself.
constexpr size_t kStreakToPopulate = 32;
// An unwatched program may only be starting: it makes a slab of every size, and fills few of them.
constexpr size_t kUnwatchedStreakToPopulate = pages_for(4 * kMiB);
// Larger runs are left to the threads that fill them, which keeps those parallel and NUMA-local.
constexpr size_t kMostPagesToPopulate = pages_for(16 * kMiB);

// While epochs end at least this often, they mark the cycles, and troughs are not looked for.
constexpr uint64_t kMarkedSpellNs = 2 * kSecondNs;

bool is_cold(const Chunk& chunk) { return chunk.used_pages == 0 && chunk.warm_pages == 0; }

}  // namespace

Grant PagePool::take(PageRequest request) {
  Grant grant;
  Faults faults;
  while (true) {
    {
      const Guard guard(lock_);
      Place place = find(View::kWarm, request);
      if (place.region == nullptr) {
        if (request.warm_only) return {};
        place = choose(request, wants_huge(request));
      }
      if (place.region != nullptr) {
        grant = occupy(place, request, faults);
        break;
      }
    }
    if (!add_region(request)) return {};
  }
  fault_in(faults, grant.start);
  return grant;
}

Grant PagePool::extend(Region& region, Address run_end, PageRequest request) {
  const PageRange range{region.page_of(run_end), region.page_of(run_end) + request.pages};
  if (range.end > region.page_count()) return {};
  Grant grant;
  Faults faults;
  {
    const Guard guard(lock_);
    if (next_set(range.first, range.end, region.used_words()) != range.end) return {};
    grant = occupy({&region, range}, request, faults);
  }
  fault_in(faults, grant.start);
  return grant;
}

std::optional<size_t> PagePool::cold_pages_after(Region& region, Address run_end, size_t pages) {
  const PageRange range{region.page_of(run_end), region.page_of(run_end) + pages};
  if (range.end > region.page_count()) return std::nullopt;
  const Guard guard(lock_);
  if (next_set(range.first, range.end, region.used_words()) != range.end) return std::nullopt;
  return pages - region.count_dirty(range);
}

void PagePool::give(Region& region, Extent run) {
  const size_t first = region.page_of(run.start);
  const size_t pages = run.bytes / kPageBytes;
  const Guard guard(lock_);
  region.mark_free({first, first + pages});
  used_pages_.subtract(pages);
  meter_.fell_to(used_pages());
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

PagePool::Place PagePool::choose(PageRequest request, bool huge) const {
  const Place cheap = huge ? find(View::kCheap, request) : Place{};
  return cheap.region != nullptr ? cheap : find(View::kFree, request);
}

// A run of unknown use is given the benefit of the doubt only up to the pool's earlier peak. So a
// program that piles up buffers and barely touches them does not pay for them in full.
bool PagePool::is_dense(PageRequest request) const {
  return request.touch == Touch::kDense ||
         (request.touch == Touch::kUnknown && used_pages() + request.pages <= peak_used_pages());
}

// A huge page needs a wholly free chunk, so each flood passes over the chunks in which earlier ones
// left a survivor, and pins new ones. It must first fill a share of the gaps, or they would grow
// without end. A large block pins too much of its chunk for that to matter.
size_t PagePool::huge_streak_pages() const {
  if (holds_large_) return kLargeHugeStreak;
  const size_t gap_pages = minus_or_zero(tally_.pinned_chunks.get() * kChunkPages, used_pages());
  return std::max(kSmallHugeStreak, gap_pages / kGapDivisor);
}

bool PagePool::wants_huge(PageRequest request) {
  if (!watched_.get() && request.pages < kChunkPages) return false;
  if (!huge_allowed_.get() || !is_dense(request) ||
      cold_streak_.get() + request.pages < huge_streak_pages()) {
    return false;
  }
  huge_works_ = os_.has_huge_pages();
  return huge_works_;
}

Grant PagePool::occupy(Place place, PageRequest request, Faults& faults) {
  Region& region = *place.region;
  const PageRange range = place.range;
  Grant grant{region.extent_of(range).start, region.extent_of(range)};
  grant.has_cold = next_clear(range.first, range.end, region.dirty_words()) != range.end;
  if (grant.has_cold) {
    if (!commit_through(region, range.end)) return {};
    const size_t stale_first = next_set(range.first, range.end, region.dirty_words());
    const size_t stale_end = past_last_set(stale_first, range.end, region.dirty_words());
    grant.stale = region.extent_of({stale_first, stale_end});
    grant.stale_has_cold = next_clear(stale_first, stale_end, region.dirty_words()) != stale_end;
  }
  record_take(request.pages, grant.has_cold);
  const size_t warm_before = tally_.warm.get();
  if (grant.has_cold) faults = plan_faults(place, request);
  region.mark_used(range);
  pages_ahead_.set(
      std::min(minus_or_zero(pages_ahead() + tally_.warm.get(), warm_before), kChunkPages));
  used_pages_.add(request.pages);
  peak_used_pages_.set(std::max(peak_used_pages(), used_pages()));
  low_water_pages_ = std::min(low_water_pages_, tally_.releasable.get());

  set_tagged(region.chunk(range.first / kChunkPages), true);
  if (request.pages >= kChunkPages) {
    // The program may advise huge pages on a run this long, as numpy does.
    for (size_t index = range.first / kChunkPages; index * kChunkPages < range.end; ++index) {
      region.chunk(index).huge = true;
    }
  }
  return grant;
}

// Marks the run dirty, with whatever is to be faulted in beside it.
PagePool::Faults PagePool::plan_faults(Place place, PageRequest request) {
  Region& region = *place.region;
  const PageRange range = place.range;
  PageRange cold{next_clear(range.first, range.end, region.dirty_words()), range.end};
  const size_t dirty_before = tally_.dirty.get();
  Faults faults;

  size_t first_chunk = range.first / kChunkPages;
  size_t end_chunk = (watched_.get() ? round_up(range.end, kChunkPages) : range.end) / kChunkPages;
  while (first_chunk < end_chunk && !is_cold(region.chunk(first_chunk))) ++first_chunk;
  while (first_chunk < end_chunk && !is_cold(region.chunk(end_chunk - 1))) --end_chunk;
  if (first_chunk < end_chunk && wants_huge(request)) {
    const PageRange chunks{first_chunk * kChunkPages, end_chunk * kChunkPages};
    for (size_t index = first_chunk; index < end_chunk; ++index) region.chunk(index).huge = true;
    region.mark_dirty(chunks);
    faults.huge = region.extent_of(chunks);
    cold.end = std::max(cold.first, chunks.first);
  } else if (!holds_large_ && is_dense(request)) {
    const size_t ahead = std::min(cold_streak_.get() / kAheadDivisor, kMostPagesAhead);
    const size_t limit = std::min(range.end + ahead, round_up(range.end, kChunkPages));
    cold.end = next_set(range.end, limit, region.dirty_words());
  }
  const bool in_earnest =
      cold_streak_.get() + request.pages >=
      (holds_large_ || watched_.get() ? kStreakToPopulate : kUnwatchedStreakToPopulate);
  if (in_earnest && is_dense(request) && cold.count() >= kFewestPagesToPopulate &&
      cold.count() <= kMostPagesToPopulate) {
    faults.populate = region.extent_of(cold);
    region.mark_dirty(cold);
  }
  region.mark_dirty(range);
  cold_streak_.add(tally_.dirty.get() - dirty_before);
  return faults;
}

void PagePool::fault_in(Faults faults, Address run_start) {
  if (faults.huge.bytes != 0) os_.advise_huge(faults.huge, true);
  if (faults.populate.bytes != 0) {
    const Address start = round_down(faults.populate.start, os_.page_bytes());
    os_.populate({start, faults.populate.end() - start});
  }
  if (faults.huge.bytes != 0 && !holds_large_) {
    // Withdrawing the advice at once keeps the pool in one mapping, and khugepaged away from it.
    *pointer_to<volatile char>(std::max(run_start, faults.huge.start)) = 0;
    os_.advise_huge(faults.huge, false);
  }
}

void PagePool::record_take(size_t pages, bool has_cold) {
  if (meter_.is_trough(used_pages())) end_cycle(false);
  meter_.rose_to(used_pages() + pages, has_cold ? tally_.warm.get() : 0);
  cycle_has_demand_.set(true);
  take_count_.add(1);
}

void PagePool::close_cycle(bool marked) {
  if (!cycle_has_demand_.get()) return;
  const Guard guard(lock_);
  end_cycle(marked);
}

void PagePool::end_cycle(bool marked) {
  const uint64_t now_ns = os_.now_ns();
  if (marked) {
    last_marked_ns_ = now_ns;
  } else if (last_marked_ns_ != 0 && now_ns - last_marked_ns_ < kMarkedSpellNs) {
    return;
  }
  const CycleKind kind{marked, huge_works_, holds_large_};
  history_.add_cycle(meter_.restart(used_pages()), now_ns, kind);
  budget_pages_.set(warm_budget(history_, kind));
  cold_streak_.set(0);
  cycle_has_demand_.set(false);
}

void PagePool::forget_demand() {
  const Guard guard(lock_);
  history_ = {};
  meter_.restart(used_pages());
  budget_pages_.set(0);
  cold_streak_.set(0);
  cycle_has_demand_.set(false);
}

size_t PagePool::take_low_water() {
  const Guard guard(lock_);
  const size_t low_water = std::min(low_water_pages_, tally_.releasable.get());
  low_water_pages_ = tally_.releasable.get();
  return low_water;
}

}  // namespace epochalloc
