// Giving cached pages back to the kernel. They are picked under the pool's lock and marked used, so
// that nobody takes them, and then advised with the lock dropped.
#include <algorithm>
#include <utility>

#include "alloc/backend/page_pool.h"

namespace epochalloc {
namespace {

// Keeps a batch to a few milliseconds, so that a deadline can be met.
constexpr size_t kMostPagesPerBatch = pages_for(16 * kMiB);
// Below this, a range's tags are too few to be worth a second system call.
constexpr size_t kFewestPagesToUntag = 4 * kChunkPages;
constexpr size_t kFewestPagesToUnmap = pages_for(16 * kMiB);

}  // namespace

// One pass over the pool. It goes from the newest region's top to the oldest one's bottom, the
// reverse of the order in which pages are taken.
class PagePool::Release {
 public:
  // Cheapest first, both to release and to fault in again.
  enum class Pass : uint8_t { kWholeChunks, kLoosePages, kHugePagesToSplit };

  Release(PagePool& pool, Pass pass, size_t keep_pages)
      : pool_(pool), batch_(pool.in_flight_), pass_(pass), keep_pages_(keep_pages) {}

  // False when the pass has nothing more to give.
  bool pick() {
    if (excess() == 0) return false;
    const PoolGuard guard(pool_.lock_);
    while (true) {
      if (end_page_ == 0 && !step_to_older_region()) return false;
      pick_in_region();
      if (batch_.count > 0) return true;
      if (excess() == 0) return false;
    }
  }

  void advise() {
    for (InFlight::Item& item : std::span(batch_.items, batch_.count)) {
      const Extent extent = region_->extent_of(item.range);
      if (!item.huge_chunks.empty()) {
        pool_.os_.advise_huge(region_->extent_of(item.huge_chunks), false);
        if (!item.whole_chunks) pool_.os_.split_huge(region_->extent_of(item.split_range).start);
      }
      item.released = pool_.os_.release(extent);
      if (drops_tags(item)) pool_.map_.release_tags(extent, pool_.os_);
      // Whole chunks that fail are tried again, and counted, as loose pages.
      if (!item.released && !item.whole_chunks) pool_.refused_pages_.add(item.cached_pages);
    }
    pool_.counters_.release_calls.add(batch_.count);
  }

  static bool drops_tags(const InFlight::Item& item) {
    return item.whole_chunks && item.range.count() >= kFewestPagesToUntag;
  }

 private:
  size_t excess() const { return minus_or_zero(pool_.spare_pages(), keep_pages_); }
  bool wants_more() const {
    return excess() > 0 && batch_.count < std::size(batch_.items) &&
           batch_.cached_pages.get() < kMostPagesPerBatch;
  }

  // Only the thread that is releasing unmaps regions, so `region_` stays valid.
  bool step_to_older_region() {
    Region* older = nullptr;
    for (Region* region = pool_.regions_; region != region_; region = region->next) older = region;
    if (older == nullptr) return false;
    batch_.region = region_ = older;
    end_page_ = older->page_count();
    return true;
  }

  void pick_in_region() {
    while (wants_more()) {
      const size_t end_chunk =
          region_->past_last_cached_chunk(round_up(end_page_, kChunkPages) / kChunkPages);
      end_page_ = std::min(end_page_, end_chunk * kChunkPages);
      if (end_chunk == 0) return;
      const size_t first_page = (end_chunk - 1) * kChunkPages;
      const Chunk& chunk = region_->chunk(end_chunk - 1);
      if (pass_ == Pass::kWholeChunks) {
        // Advising all of it, clean pages too, lets the kernel free its page table.
        if (chunk.used_pages == 0 && (chunk.huge || chunk.cached_pages <= excess())) {
          add({first_page, first_page + kChunkPages}, true);
        }
        end_page_ = first_page;
      } else if (chunk.huge == (pass_ == Pass::kHugePagesToSplit) || end_page_ % kChunkPages != 0) {
        // A chunk that the last batch stopped in is finished, though it is no longer huge.
        end_page_ = pick_runs({first_page, end_page_});
      } else {
        end_page_ = first_page;
      }
    }
  }

  // Picks from the top of `within`, part of one chunk, and returns how far down it got.
  size_t pick_runs(PageRange within) {
    const auto vacant = region_->vacant_words();
    const auto taken = [&](size_t index) { return ~vacant(index); };
    const auto cached = [&](size_t index) { return vacant(index) & region_->dirty_words()(index); };
    const size_t os_page_pages = pool_.os_.page_bytes() / kPageBytes;
    while (wants_more()) {
      const size_t end = past_last_set(within.first, within.end, cached);
      if (end == within.first) return end;
      // Clean pages between cached ones ride along, which makes one call of several.
      const size_t first = next_set(past_last_set(within.first, end, taken), end, cached);
      within.end = std::max(first, minus_or_zero(end, round_up(excess(), os_page_pages)));
      add({within.end, end}, false);
    }
    return within.end;
  }

  void add(PageRange range, bool whole_chunk) {
    const size_t chunk_first = round_down(range.first, kChunkPages);
    const bool was_huge = std::exchange(region_->chunk(chunk_first / kChunkPages).huge, false);
    const size_t cached_pages = region_->count_dirty(range);
    batch_.pages.add(range.count());
    batch_.cached_pages.add(cached_pages);
    region_->mark_used(range);

    // A huge page that must be split starts a new item, since the split comes first.
    if (batch_.count == 0 || batch_.items[batch_.count - 1].range.first != range.end ||
        (was_huge && !whole_chunk)) {
      batch_.items[batch_.count++] = {
          .range = range, .huge_chunks = {}, .split_range = {}, .whole_chunks = whole_chunk};
    }
    InFlight::Item& item = batch_.items[batch_.count - 1];
    item.range.first = range.first;
    item.cached_pages += cached_pages;
    if (was_huge) {
      item.huge_chunks = {chunk_first, std::max(item.huge_chunks.end, chunk_first + kChunkPages)};
      item.split_range = range;
    }
  }

  PagePool& pool_;
  InFlight& batch_;
  const Pass pass_;
  const size_t keep_pages_;
  Region* region_ = nullptr;
  size_t end_page_ = 0;
};

bool PagePool::begin_release(uint64_t deadline_ns) {
  waiting_releases_.add_shared(1);
  const bool begun = releaser_.begin(os_, deadline_ns);
  waiting_releases_.add_shared(-1);
  if (begun && in_flight_.count != 0) land_release();
  return begun;
}

void PagePool::orphan_release() {
  releaser_.take_from_lost_thread();
  waiting_releases_.set(0);
}

// Returns the cached pages that have gone.
size_t PagePool::land_release() {
  const PoolGuard guard(lock_);
  Region& region = *in_flight_.region;
  size_t released = 0;
  for (const InFlight::Item& item : std::span(in_flight_.items, in_flight_.count)) {
    if (item.released) region.mark_clean(item.range);
    if (item.released) released += item.cached_pages;
    region.mark_free(item.range);
    // A huge page that the kernel would not release whole must still be split.
    for (size_t page = item.huge_chunks.first; !item.released && page < item.huge_chunks.end;
         page += kChunkPages) {
      region.chunk(page / kChunkPages).huge = true;
    }
    if (!Release::drops_tags(item)) continue;
    for (size_t page = item.range.first; page < item.range.end; page += kChunkPages) {
      set_tagged(region.chunk(page / kChunkPages), false);
    }
  }
  in_flight_.count = 0;
  in_flight_.pages.set(0);
  in_flight_.cached_pages.set(0);
  turnover_.released(released);
  return released;
}

size_t PagePool::release(ReleaseLimits limits) {
  if (spare_pages() + pages_being_released() <= limits.keep_pages ||
      !begin_release(limits.waits || prefaulting_.get() ? limits.deadline_ns : 0)) {
    return 0;
  }
  const uint64_t start_ns = os_.now_ns();
  const uint64_t start_cpu_ns = os_.thread_cpu_ns();
  retry_refused();
  size_t released = 0;
  for (const Release::Pass pass : {Release::Pass::kWholeChunks, Release::Pass::kLoosePages,
                                   Release::Pass::kHugePagesToSplit}) {
    Release batches(*this, pass, limits.keep_pages);
    while (os_.now_ns() < limits.deadline_ns && batches.pick()) {
      batches.advise();
      released += land_release();
    }
  }
  const uint64_t cpu_ns = os_.thread_cpu_ns() - start_cpu_ns;
  if (released != 0) {
    prices_.release.add(static_cast<float>(cpu_ns) / static_cast<float>(released), released);
  }
  spent_ns_.add_shared(cpu_ns);
  counters_.released_pages.add(released);
  counters_.release_ns.add(os_.now_ns() - start_ns);
  pages_ahead_.set(std::min(pages_ahead(), releasable_pages()));
  fault_streak_.set(0);
  releaser_.end();
  // Under a limit, the program needs the address space back too, for stacks and mappings.
  if (released >= kFewestPagesToUnmap && os_.address_space_is_limited()) unmap_unused_regions();
  return released;
}

}  // namespace epochalloc
