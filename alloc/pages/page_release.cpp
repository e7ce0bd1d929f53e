// Giving cached pages back to the kernel. They are picked under the pool's lock and marked used, so
// that nobody takes them, and then advised with the lock dropped.
#include <algorithm>
#include <utility>

#include "alloc/base/wait.h"
#include "alloc/pages/page_pool.h"

namespace epochalloc {
namespace {

// Bounds a batch, because none of its pages can be allocated until all of them are released.
constexpr size_t kMostPagesPerBatch = pages_for(16 * kMiB);
// For a shorter range, releasing the memory under its tags is not worth a second system call.
constexpr size_t kFewestPagesToUntag = 4 * kChunkPages;

}  // namespace

// One pass over the pool. It goes from the newest region's top to the oldest one's bottom, the
// reverse of the order in which pages are taken.
class PagePool::Release {
 public:
  Release(PagePool& pool, Cached which, bool whole_chunks, size_t& wanted_pages)
      : pool_(pool), which_(which), whole_chunks_(whole_chunks), wanted_pages_(wanted_pages) {}

  // Fills the next batch. False if the pass has nothing more to release.
  bool pick() {
    const PoolGuard guard(pool_.lock_);
    while (batch_.count == 0 && wanted_pages_ > 0 && (end_page_ != 0 || step_to_older_region())) {
      pick_in_region();
    }
    return batch_.count > 0;
  }

  void advise() {
    for (InFlight::Item& item : std::span(batch_.items, batch_.count)) {
      const Extent extent = region_->extent_of(item.range);
      pool_.fills_.judge_before_release(extent);
      if (!item.huge_chunks.empty()) {
        pool_.os_.advise_huge(region_->extent_of(item.huge_chunks), false);
        if (!item.whole_chunks) pool_.os_.split_huge(region_->extent_of(item.split_range).start);
      }
      item.released = pool_.os_.release(extent);
      if (drops_tags(item)) pool_.map_.release_tags(extent, pool_.os_);
      if (item.released) continue;
      // If whole chunks fail, the second pass retries them page by page and counts the refusals.
      if (item.whole_chunks) wanted_pages_ += item.cached_pages;
      if (!item.whole_chunks && which_ == Cached::kAll) pool_.refused_pages_.add(item.cached_pages);
    }
    pool_.counters_.release_calls.add_shared(batch_.count);
  }

  static bool drops_tags(const InFlight::Item& item) {
    return item.whole_chunks && item.range.count() >= kFewestPagesToUntag;
  }

 private:
  uint64_t vacant_word(size_t index) const { return region_->vacant_word(which_, index); }
  bool wants_more() const {
    return wanted_pages_ > 0 && batch_.count < std::size(batch_.items) &&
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
      const PageRange whole{(end_chunk - 1) * kChunkPages, end_chunk * kChunkPages};
      const Chunk& chunk = region_->chunk(end_chunk - 1);
      end_page_ = whole_chunks_ ? whole.first : pick_runs({whole.first, end_page_});
      if (!whole_chunks_ || (!chunk.huge && chunk.cached_pages > wanted_pages_)) continue;
      // Releasing the whole chunk, including its clean pages, lets the kernel free its page table.
      const auto vacant = [this](size_t index) { return vacant_word(index); };
      if (next_clear(whole.first, whole.end, vacant) == whole.end) add(whole);
    }
  }

  // Picks from the top of `within`, part of one chunk, and returns how far down it got.
  size_t pick_runs(PageRange within) {
    const auto taken = [&](size_t index) { return ~vacant_word(index); };
    const auto cached = [&](size_t index) {
      return vacant_word(index) & region_->dirty_words()(index);
    };
    const size_t os_page_pages = pool_.os_.page_bytes() / kPageBytes;
    while (wants_more()) {
      const size_t end = past_last_set(within.first, within.end, cached);
      if (end == within.first) return end;
      // Include the clean pages between cached ones, so that one madvise call covers them all.
      const size_t first = next_set(past_last_set(within.first, end, taken), end, cached);
      within.end = std::max(first, minus_or_zero(end, round_up(wanted_pages_, os_page_pages)));
      add({within.end, end});
    }
    return within.end;
  }

  void add(PageRange range) {
    const size_t chunk_first = round_down(range.first, kChunkPages);
    const bool was_huge = std::exchange(region_->chunk(chunk_first / kChunkPages).huge, false);
    const size_t cached_pages = region_->count_dirty(range);
    batch_.pages.add(range.count());
    batch_.cached_pages.add(cached_pages);
    wanted_pages_ = minus_or_zero(wanted_pages_, cached_pages);
    region_->mark_used(range);

    // A huge page that must be split starts a new item, since each item splits only one.
    if (batch_.count == 0 || batch_.items[batch_.count - 1].range.first != range.end ||
        (was_huge && !whole_chunks_)) {
      batch_.items[batch_.count++] = {.range = range, .whole_chunks = whole_chunks_};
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
  InFlight& batch_ = pool_.in_flight_;
  const Cached which_;
  const bool whole_chunks_;
  size_t& wanted_pages_;
  Region* region_ = nullptr;
  size_t end_page_ = 0;
};

bool PagePool::begin_release(bool waits) {
  // A hook on madvise or munmap may free or purge, and must not then wait for itself.
  const uint64_t longest_ns = waits && !releaser_.is_held_by_caller() ? kSecondNs : 0;
  if (!wait_until(os_, longest_ns, [this] { return releaser_.try_lock(); })) return false;
  if (in_flight_.count != 0) land_release();
  return true;
}

void PagePool::after_fork_in_child() {
  releaser_.free_from_lost_thread();
  fills_.after_fork_in_child();
}

// Records the outcome of the batch in flight, and returns how many cached pages were released.
size_t PagePool::land_release() {
  const PoolGuard guard(lock_);
  Region& region = *in_flight_.region;
  size_t released = 0;
  for (const InFlight::Item& item : std::span(in_flight_.items, in_flight_.count)) {
    if (item.released) region.mark_clean(item.range);
    if (item.released) released += item.cached_pages;
    // Pages that the kernel refused are marked reused, so they are not retried as used-once pages.
    item.released || item.whole_chunks ? region.mark_free(item.range)
                                       : region.give_to_keep(item.range);
    // A huge page that the kernel would not release whole must still be split.
    if (!item.released) region.mark_huge(item.huge_chunks);
    if (!Release::drops_tags(item)) continue;
    for (size_t page = item.range.first; page < item.range.end; page += kChunkPages) {
      set_tagged(region.chunk(page / kChunkPages), false);
    }
  }
  in_flight_.count = 0;
  in_flight_.pages.set(0);
  in_flight_.cached_pages.set(0);
  counters_.released_pages.add(released);
  return released;
}

size_t PagePool::release(Cached which, size_t most_pages, bool waits) {
  if (most_pages == 0 || !begin_release(waits)) return 0;
  const uint64_t start_ns = os_.now_ns();
  size_t wanted_pages = std::min(most_pages, releasable_pages());
  // This pass will retry the refused pages, so raise the target or they would use it up.
  if (which == Cached::kAll) wanted_pages += retry_refused();
  size_t released = 0;
  // Whole chunks are released first: they are cheaper, both to release and to fault in again.
  for (const bool whole_chunks : {true, false}) {
    for (Release batches(*this, which, whole_chunks, wanted_pages); batches.pick();) {
      batches.advise();
      released += land_release();
    }
  }
  counters_.release_ns.add(os_.now_ns() - start_ns);
  releaser_.unlock();
  return released;
}

bool PagePool::discard(Extent pages) {
  if ((pages.start | pages.bytes) % os_.page_bytes() != 0) return false;
  counters_.release_calls.add_shared(1);
  os_.end_huge_pages(pages);
  return os_.release(pages);
}

}  // namespace epochalloc
