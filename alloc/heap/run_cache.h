// One thread's cache of free page runs, with a LIFO list for each length. The links are stored in
// the pages' tags, so the pages themselves are never touched.
#pragma once

#include "alloc/pages/page_heap.h"

namespace epochalloc {

class RunCache {
 public:
  static constexpr size_t kLongestRunPages = pages_for(1 * kMiB);

  size_t pages() const { return pages_.get(); }
  // Whether the next run that pop() would give is there, and has that alignment.
  bool has(size_t pages, size_t alignment = kPageBytes) const {
    return first_[pages - 1] != 0 && (first_[pages - 1] & (alignment - 1)) == 0;
  }

  void push(PageMap& map, Address run, size_t pages) {
    map.set_tag(run, Tag::free_run(std::exchange(first_[pages - 1], run)));
    pages_.add(pages);
  }

  // Requires has(pages). The caller sets the run's tag.
  Address pop(const PageMap& map, size_t pages) {
    const Address run = first_[pages - 1];
    EPOCHALLOC_ASSERT(map.tag(run).kind() == Tag::Kind::kFreeRun);
    first_[pages - 1] = map.tag(run).next_free_run();
    pages_.subtract(pages);
    return run;
  }

  void flush(PageHeap& heap) {
    PageMap& map = heap.map();
    PageReturns returns(heap);
    for (size_t pages = 1; pages_.get() != 0; ++pages) {
      while (has(pages)) {
        const Address run = pop(map, pages);
        map.set_tag(run, {});
        returns.add({run, pages * kPageBytes});
      }
    }
    missed_pages_ = 0;
  }

  // Records a miss and returns how many runs to fetch. Repeated misses of one length fetch more.
  size_t note_miss(size_t pages, size_t most_pages) {
    constexpr size_t kFirstBatchPages = 8;
    batch_pages_ = std::exchange(missed_pages_, pages) == pages
                       ? std::min(2 * std::max(batch_pages_, pages), most_pages)
                       : kFirstBatchPages;
    return std::max<size_t>(batch_pages_ / pages, 1);
  }

 private:
  Relaxed<size_t> pages_;  // any thread may read it
  size_t missed_pages_ = 0;
  size_t batch_pages_ = 0;
  Address first_[kLongestRunPages] = {};
};

}  // namespace epochalloc
