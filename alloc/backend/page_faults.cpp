// Making a pool's clean pages resident, the cheapest way, and measuring what that costs.
#include <algorithm>

#include "alloc/backend/page_pool.h"

namespace epochalloc {
namespace {

// A huge page costs as much as some 60 small ones, and as much again to split round a survivor.
// So a streak must first have faulted in this much; more for small blocks, which often survive.
constexpr size_t kLargeHugeStreak = pages_for(1 * kMiB);
constexpr size_t kSmallHugeStreak = pages_for(4 * kMiB);
constexpr size_t kGapDivisor = 3;
// Where new huge pages have proved dearer than small ones, one is tried again after this much.
constexpr size_t kPagesBetweenTrials = pages_for(64 * kMiB);

// Faulting ahead is a share of the streak so far, so little of it is wasted.
constexpr size_t kAheadDivisor = 8;
constexpr size_t kMostPagesAhead = 64;
constexpr size_t kFewestPagesToPopulate = 4;
// Until then a new slab, of which one block may be all that is wanted, is left to fault by itself.
constexpr size_t kSmallStreakToPopulate = pages_for(1 * kMiB);
// An unwatched program may only be starting: it makes a slab of every size, and fills few of them.
constexpr size_t kUnwatchedStreakToPopulate = pages_for(4 * kMiB);
// Larger runs are left to the threads that fill them, which keeps those parallel and NUMA-local.
constexpr size_t kMostPagesToPopulate = pages_for(16 * kMiB);

// Of runs that the program faults in itself, the heap times the first page of one in this many.
constexpr size_t kTimedOneIn = 16;

template <class Work>
float cpu_ns_of(Os& os, Work work) {
  const uint64_t start_ns = os.thread_cpu_ns();
  work();
  return static_cast<float>(os.thread_cpu_ns() - start_ns);
}

}  // namespace

// A run of unknown use is given the benefit of the doubt only up to the pool's earlier peak. So a
// program that piles up buffers and barely touches them does not pay for them in full.
bool PagePool::is_dense(PageRequest request) const {
  return request.touch == Touch::kDense ||
         (request.touch == Touch::kUnknown && used_pages() + request.pages <= peak_used_pages());
}

bool PagePool::wants_huge(PageRequest request) const {
  if (!huge_allowed_.get() || !is_dense(request)) return false;
  if (!watched_.get() && request.pages < kChunkPages) return false;
  // A huge page needs a wholly free chunk, so each flood passes over the chunks in which earlier
  // ones left a survivor, and pins new ones. It must first fill a share of the gaps, or they would
  // grow without end. A large block pins too much of its chunk for that to matter.
  const size_t gap_pages = minus_or_zero(tally_.pinned_chunks.get() * kChunkPages, used_pages());
  const size_t streak_pages =
      holds_large_ ? kLargeHugeStreak : std::max(kSmallHugeStreak, gap_pages / kGapDivisor);
  if (fault_streak_.get() + request.pages < streak_pages) return false;
  // A virtual machine may hand its free huge pages to its host, and pay dearly to get them back.
  // That is worth it once for memory that cycles: what was released a moment ago is still at hand.
  const Price& small = prices_.populate.page_ns() != 0 ? prices_.populate : prices_.touch;
  return reuses_huge() || prices_.new_huge.page_ns() <= small.page_ns() ||
         small_since_huge_ >= kPagesBetweenTrials + 4 * request.pages;
}

void PagePool::age_turnover() {
  const PoolGuard guard(lock_);
  turnover_.age();
}

// Marks the run dirty, with whatever is to be faulted in beside it.
PagePool::Faults PagePool::plan_faults(Place place, PageRequest request, bool huge_works) {
  Region& region = *place.region;
  const PageRange range = place.range;
  PageRange clean{next_clear(range.first, range.end, region.dirty_words()), range.end};
  const size_t dirty_before = dirty_pages();
  Faults faults;
  faults.first_clean = region.extent_of(clean).start;

  size_t first_chunk = range.first / kChunkPages;
  size_t end_chunk = (watched_.get() ? round_up(range.end, kChunkPages) : range.end) / kChunkPages;
  while (first_chunk < end_chunk && !region.chunk(first_chunk).is_clean()) ++first_chunk;
  while (first_chunk < end_chunk && !region.chunk(end_chunk - 1).is_clean()) --end_chunk;
  if (first_chunk < end_chunk && huge_works && wants_huge(request)) {
    const PageRange chunks{first_chunk * kChunkPages, end_chunk * kChunkPages};
    for (size_t index = first_chunk; index < end_chunk; ++index) region.chunk(index).huge = true;
    region.mark_dirty(chunks);
    faults.huge = region.extent_of(chunks);
    faults.reuses_huge = reuses_huge();
    clean.end = std::max(clean.first, chunks.first);
  } else if (!holds_large_ && is_dense(request)) {
    const size_t ahead = std::min(fault_streak_.get() / kAheadDivisor, kMostPagesAhead);
    const size_t limit = std::min(range.end + ahead, round_up(range.end, kChunkPages));
    clean.end = next_set(range.end, limit, region.dirty_words());
  }
  const size_t small_streak = watched_.get() ? kSmallStreakToPopulate : kUnwatchedStreakToPopulate;
  const bool in_earnest = holds_large_ || fault_streak_.get() + request.pages >= small_streak;
  if (in_earnest && is_dense(request) && clean.count() >= kFewestPagesToPopulate &&
      clean.count() <= kMostPagesToPopulate) {
    faults.populate = region.extent_of(clean);
    region.mark_dirty(clean);
  }
  region.mark_dirty(range);
  if (holds_large_ && helped_.get() && is_dense(request))
    share_with_helper(faults, region.extent_of(range));

  faults.pages = dirty_pages() - dirty_before;
  faults.refaulted_pages = turnover_.faulted(faults.pages);
  small_since_huge_ = faults.huge.bytes != 0 ? 0 : small_since_huge_ + faults.pages;
  fault_streak_.add(faults.pages);
  return faults;
}

void PagePool::fault_in(const Faults& faults, Address run_start, Touch touch) {
  size_t lazy_pages = minus_or_zero(faults.pages, faults.huge.bytes / kPageBytes);
  float cost_ns = faults.huge.bytes != 0 ? fault_in_huge(faults, run_start) : 0;
  if (faults.populate.bytes != 0) {
    const Address start = round_down(faults.populate.start, os_.page_bytes());
    bool done = false;
    const float took_ns = cpu_ns_of(os_, [&] {
      done = os_.populate({start, faults.populate.end() - start});
    });
    if (const size_t pages = std::min(faults.populate.bytes / kPageBytes, lazy_pages);
        done && pages != 0) {
      prices_.populate.add(took_ns / static_cast<float>(pages), pages);
      cost_ns += took_ns;
      lazy_pages -= pages;
    }
    if (done) touch = Touch::kLazy;
  }
  if (touch != Touch::kLazy && faults.huge.bytes == 0 &&
      lazy_grants_.add_shared(1) % kTimedOneIn == 1) {
    const size_t pages = os_.page_bytes() / kPageBytes;
    const float took_ns = cpu_ns_of(os_, [&] { os_.touch(faults.first_clean); });
    prices_.touch.add(took_ns / static_cast<float>(pages), kTimedOneIn * pages);
  }
  cost_ns += (faults.for_helper.bytes != 0 ? prices_.populate : prices_.touch).of(lazy_pages);

  const float page_ns = cost_ns / static_cast<float>(faults.pages);
  if (faults.refaulted_pages != 0 || counters_.refaulted_pages.get() == 0) {
    prices_.refault.add(page_ns * faults.weight, faults.pages);
  }
  counters_.faulted_pages.add_shared(faults.pages);
  counters_.refaulted_pages.add_shared(faults.refaulted_pages);
  const float refault_ns = page_ns * static_cast<float>(faults.refaulted_pages);
  counters_.refault_ns.add_shared(static_cast<uint64_t>(refault_ns));
  spent_ns_.add_shared(static_cast<uint64_t>(refault_ns * faults.weight));
}

// Faults in the first huge page, and returns the cost of them all at that rate.
float PagePool::fault_in_huge(const Faults& faults, Address run_start) {
  os_.advise_huge(faults.huge, true);
  const float page_ns =
      cpu_ns_of(os_, [&] { os_.touch(std::max(run_start, faults.huge.start)); }) / kChunkPages;
  // Withdrawing the advice at once keeps the pool in one mapping, and khugepaged away from it.
  if (!holds_large_) os_.advise_huge(faults.huge, false);
  if (!faults.reuses_huge) prices_.new_huge.add(page_ns, kChunkPages);
  return page_ns * static_cast<float>(std::min(faults.huge.bytes / kPageBytes, faults.pages));
}

}  // namespace epochalloc
