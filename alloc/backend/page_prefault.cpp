// Faults that another core takes off the program's hands.
#include <algorithm>

#include "alloc/backend/page_pool.h"

namespace epochalloc {
namespace {

// It keeps a share of the streak so far ahead of the program, so little is wasted when that ends.
constexpr size_t kLeadDivisor = 2;
constexpr size_t kStepBytes = 512 * kKiB;
constexpr size_t kStepPages = pages_for(kStepBytes);

// The program does not wait for these, but shares caches with them, and perhaps a CPU quota.
constexpr float kWeight = 0.5F;

}  // namespace

size_t PagePool::lead_pages() const {
  const size_t pages = std::min(fault_streak_.get() / kLeadDivisor, kLongestLeadPages);
  return pages >= kStepPages ? pages : 0;
}

void PagePool::ask_for_help(Place place, PageRequest request, const Faults& faults) {
  if (!helped_.get() || !is_dense(request)) return;
  if (!holds_large_) {
    if (faults.pages != 0) to_prefault_ = {place.region->extent_of(place.range).end(), 0};
    // Pages that have been freed meanwhile serve as well as those that were faulted in ahead.
    const size_t in_hand = faults.pages != 0 ? pages_ahead() : releasable_pages();
    if (2 * in_hand < lead_pages()) wants_help_.set(true);
  } else if (faults.for_helper.bytes != 0) {
    to_prefault_ = faults.for_helper;
    wants_help_.set(true);
  }
}

// The program starts on the front of a large block, so the helper works back from its end.
void PagePool::share_with_helper(Faults& faults, Extent run) {
  Address first = std::max(faults.first_clean, faults.populate.end());
  if (faults.huge.bytes != 0) {
    first = faults.huge.start + kChunkBytes;
  } else if (faults.populate.bytes >= 2 * kStepBytes) {
    faults.populate.bytes = std::min(faults.populate.bytes / 2, kChunkBytes);
    first = faults.populate.end();
  }
  if (first + kStepBytes <= run.end()) faults.for_helper = {first, run.end() - first};
}

// As the thread that is releasing, it knows that no page goes, and no region, while it works.
bool PagePool::prefault() {
  wants_help_.set(false);
  if (waiting_releases_.get() > 0 || !begin_release()) return false;
  prefaulting_.set(true);
  const bool has_more = holds_large_ ? prefault_block() : prefault_free_run();
  prefaulting_.set(false);
  releaser_.end();
  return has_more;
}

Region* PagePool::region_to_prefault() const {
  Region* region = map_.region(to_prefault_.start);
  for (Region* own = regions_; own != nullptr; own = own->next) {
    if (own == region) return region;
  }
  return nullptr;
}

bool PagePool::prefault_block() {
  Extent step;
  {
    const PoolGuard guard(lock_);
    const Region* region = region_to_prefault();
    if (region == nullptr || to_prefault_.bytes == 0) return false;
    step.start = std::max(round_down(to_prefault_.end() - 1, kStepBytes), to_prefault_.start);
    step.bytes = to_prefault_.end() - step.start;
    to_prefault_.bytes -= step.bytes;
    // The block may have been freed and released since.
    const PageRange range = region->range_of(step);
    if (range.end * kPageBytes > region->committed_bytes.load() ||
        region->count_dirty(range) != range.count())
      return false;
  }
  const Address start = round_down(step.start, os_.page_bytes());
  return os_.populate({start, step.end() - start});
}

bool PagePool::prefault_free_run() {
  const bool huge_works = os_.has_huge_pages();
  std::unique_lock guard(lock_);
  Region* region = region_to_prefault();
  if (region == nullptr || pages_ahead() >= lead_pages()) return false;
  size_t first = region->page_of(to_prefault_.start);
  const size_t end_page = region->page_count();
  const bool huge = huge_works && wants_huge({.pages = kChunkPages});
  if (huge) {
    first = round_up(first, kChunkPages);
    while (first < end_page && !region->chunk(first / kChunkPages).is_clean()) first += kChunkPages;
  }
  first = next_clear(first, end_page, region->dirty_words());
  if (first >= end_page) return false;
  const size_t limit =
      std::min(round_up(first + 1, kChunkPages), first + (huge ? kChunkPages : kStepPages));
  const Place place{region, {first, next_set(first, limit, region->dirty_words())}};
  Faults faults = plan_faults(place, {.pages = place.range.count()}, huge);
  faults.weight = kWeight;
  // They stay out of the program's reach until they are resident.
  in_flight_.region = region;
  in_flight_.items[0] = {.range = place.range, .huge_chunks = {}, .split_range = {}};
  in_flight_.count = 1;
  in_flight_.pages.set(place.range.count());
  in_flight_.cached_pages.set(place.range.count());
  region->mark_used(place.range);
  to_prefault_.start = region->extent_of(place.range).end();
  guard.unlock();

  const bool committed = commit_through(*region, place.range.end);
  if (committed) fault_in(faults, region->extent_of(place.range).start, Touch::kDense);
  land_release();
  guard.lock();
  pages_ahead_.add(faults.pages);
  return committed;
}

}  // namespace epochalloc
