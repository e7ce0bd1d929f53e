// Giving warm pages back to the kernel. They are picked under the pool's lock and marked used, so
// that nobody takes them, and then advised with the lock dropped.
#include <algorithm>
#include <span>
#include <utility>

#include "alloc/backend/page_pool.h"

namespace epochalloc {
namespace {

// Cheapest first, both to release and to fault in again.
enum class Pass : uint8_t { kWholeChunks, kLoosePages, kHugePagesToSplit };

// Keeps a batch to a few milliseconds, so that a deadline can be met.
constexpr size_t kMostPagesPerBatch = pages_for(32 * kMiB);
// Below this, a range's tags are too few to be worth a second system call.
constexpr size_t kFewestChunksToUntag = 4;
constexpr size_t kFewestPagesToUnmap = pages_for(16 * kMiB);

// Where a pass has got to. It goes from the newest region's top to the oldest one's bottom, the
// reverse of the order in which pages are taken. It holds no pointer, as regions may be unmapped.
struct Cursor {
  size_t region_number = SIZE_MAX;
  size_t end_page = SIZE_MAX;
};

}  // namespace

class PagePool::ReleaseBatch {
 public:
  ReleaseBatch(PagePool& pool, ReleaseLimits limits) : pool_(pool), limits_(limits) {}

  size_t released_pages() const { return released_pages_; }
  size_t left_pages() const { return left_pages_; }

  // False when the pass has nothing more to give.
  bool pick(Pass pass, Cursor& cursor) {
    const Guard guard(pool_.lock_);
    size_t region_count = 0;
    for (Region* region = pool_.regions_; region != nullptr; region = region->next) ++region_count;
    if (region_count == 0) return false;
    if (cursor.region_number >= region_count) cursor = {region_count - 1};
    while (true) {
      region_ = pool_.regions_;
      for (size_t skip = cursor.region_number; skip > 0; --skip) region_ = region_->next;
      pick_in_region(pass, cursor.end_page);
      if (count_ > 0) break;
      if (cursor.region_number == 0 || excess() == 0) return false;
      cursor = {cursor.region_number - 1};
    }
    pool_.batches_.push_back(this);
    return true;
  }

  void advise() {
    for (Item& item : items()) {
      const Extent extent = region_->extent_of(item.range);
      if (!item.huge_chunks.empty()) {
        pool_.os_.advise_huge(region_->extent_of(item.huge_chunks), false);
        if (!item.whole_chunks) pool_.os_.split_huge(region_->extent_of(item.split_range).start);
      }
      item.released = pool_.os_.release(extent);
      if (item.drops_tags()) pool_.map_.release_tags(extent, pool_.os_);
    }
    pool_.released_.calls.add_shared(count_);
  }

  // The caller holds the pool's lock.
  void put_back() {
    for (const Item& item : items()) {
      if (item.released) region_->mark_clean(item.range);
      region_->mark_free(item.range);
      pool_.pages_being_released_.subtract(item.warm_pages);
      if (item.released) released_pages_ += item.warm_pages;
      // Whole chunks that fail are tried again, and counted, as loose pages.
      if (!item.released && !item.whole_chunks) left_pages_ += item.warm_pages;
      if (!item.drops_tags()) continue;
      for (size_t page = item.range.first; page < item.range.end; page += kChunkPages) {
        pool_.set_tagged(region_->chunk(page / kChunkPages), false);
      }
    }
    count_ = 0;
    pool_.batches_.remove(this);
  }

  Address prev = 0;
  Address next = 0;

 private:
  struct Item {
    PageRange range;
    PageRange huge_chunks;  // whose advice is withdrawn first, or else it would outlive the pages
    PageRange split_range;  // the part that lies in a huge page
    size_t warm_pages = 0;
    bool whole_chunks = false;
    bool released = false;

    bool drops_tags() const {
      return whole_chunks && range.count() >= kFewestChunksToUntag * kChunkPages;
    }
  };
  static constexpr size_t kCapacity = 32;

  std::span<Item> items() { return {items_, count_}; }

  size_t excess() const {
    return minus_or_zero(pool_.tally_.releasable.get(), limits_.keep_pages + left_pages_);
  }
  bool wants_more() const {
    return excess() > 0 && count_ < kCapacity && pool_.pages_being_released() < most_in_flight_;
  }

  void pick_in_region(Pass pass, size_t& end_page) {
    most_in_flight_ = pool_.pages_being_released() + kMostPagesPerBatch;
    end_page = std::min(end_page, region_->page_count());
    while (wants_more()) {
      const size_t end_chunk =
          region_->past_last_warm_chunk(round_up(end_page, kChunkPages) / kChunkPages);
      end_page = std::min(end_page, end_chunk * kChunkPages);
      if (end_chunk == 0) return;
      const size_t first_page = (end_chunk - 1) * kChunkPages;
      const Chunk& chunk = region_->chunk(end_chunk - 1);
      if (pass == Pass::kWholeChunks) {
        // Advising all of it, cold pages too, lets the kernel free its page table.
        if (chunk.used_pages == 0 && (chunk.huge || chunk.warm_pages <= excess())) {
          add({first_page, first_page + kChunkPages}, true);
        }
        end_page = first_page;
      } else if (chunk.huge == (pass == Pass::kHugePagesToSplit) || end_page % kChunkPages != 0) {
        // A chunk that the last batch stopped in is finished, though it is no longer huge.
        end_page = pick_runs({first_page, end_page});
      } else {
        end_page = first_page;
      }
    }
  }

  // Picks from the top of `within`, part of one chunk, and returns how far down it got.
  size_t pick_runs(PageRange within) {
    const auto vacant = region_->vacant_words();
    const auto taken = [&](size_t index) { return ~vacant(index); };
    const auto warm = [&](size_t index) { return vacant(index) & region_->dirty_words()(index); };
    const size_t os_page_pages = pool_.os_.page_bytes() / kPageBytes;
    while (wants_more()) {
      const size_t end = past_last_set(within.first, within.end, warm);
      if (end == within.first) return end;
      // Cold pages between warm ones ride along, which makes one call of several.
      size_t first = next_set(past_last_set(within.first, end, taken), end, warm);
      const size_t wanted =
          round_up(std::max(excess(), limits_.shortest_range_pages), os_page_pages);
      first = std::max(first, minus_or_zero(end, wanted));
      if (end - first >= limits_.shortest_range_pages) {
        add({first, end}, false);
      } else {
        left_pages_ += region_->count_dirty({first, end});
      }
      within.end = first;
    }
    return within.end;
  }

  void add(PageRange range, bool whole_chunk) {
    const size_t chunk_first = round_down(range.first, kChunkPages);
    Chunk& chunk = region_->chunk(chunk_first / kChunkPages);
    const bool was_huge = std::exchange(chunk.huge, false);
    const size_t warm_pages = region_->count_dirty(range);
    region_->mark_used(range);
    pool_.pages_being_released_.add(warm_pages);

    // A huge page that must be split starts a new item, since the split comes first.
    if (count_ == 0 || items_[count_ - 1].range.first != range.end || (was_huge && !whole_chunk)) {
      items_[count_++] = {
          .range = range, .huge_chunks = {}, .split_range = {}, .whole_chunks = whole_chunk};
    }
    Item& item = items_[count_ - 1];
    item.range.first = range.first;
    item.warm_pages += warm_pages;
    if (was_huge) {
      item.huge_chunks = {chunk_first, std::max(item.huge_chunks.end, chunk_first + kChunkPages)};
      item.split_range = range;
    }
  }

  PagePool& pool_;
  const ReleaseLimits limits_;
  Region* region_ = nullptr;
  Item items_[kCapacity];
  size_t count_ = 0;
  size_t most_in_flight_ = 0;
  size_t released_pages_ = 0;
  size_t left_pages_ = 0;
};

size_t PagePool::release(ReleaseLimits limits) {
  if (tally_.releasable.get() <= limits.keep_pages) return 0;
  const Releaser releaser(*this);
  const uint64_t start_ns = os_.now_ns();
  uint64_t now_ns = start_ns;
  ReleaseBatch batch(*this, limits);
  for (const Pass pass : {Pass::kWholeChunks, Pass::kLoosePages, Pass::kHugePagesToSplit}) {
    Cursor cursor;
    while (now_ns < limits.deadline_ns && batch.pick(pass, cursor)) {
      batch.advise();
      now_ns = os_.now_ns();
      const Guard guard(lock_);
      batch.put_back();
    }
  }
  stuck_pages_.set(batch.left_pages());
  pages_ahead_.set(std::min(pages_ahead(), tally_.releasable.get()));
  cold_streak_.set(0);
  released_.bytes.add_shared(batch.released_pages() * kPageBytes);
  released_.nanoseconds.add_shared(now_ns - start_ns);
  // Under a limit, the program needs the address space back too, for stacks and mappings.
  if (batch.released_pages() >= kFewestPagesToUnmap && os_.address_space_is_limited()) {
    unmap_unused_regions();
  }
  return batch.released_pages();
}

void PagePool::unlock_after_fork(bool in_child) {
  while (in_child && !batches_.empty()) batches_.front()->put_back();
  if (in_child) releaser_count_.set(0);
  lock_.unlock();
}

}  // namespace epochalloc
