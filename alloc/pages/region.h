// One reservation of address space, and the state of each page in it.
#pragma once

#include <array>
#include <optional>

#include "alloc/base/bits.h"
#include "alloc/base/check.h"
#include "alloc/base/layout.h"
#include "alloc/base/relaxed.h"

namespace epochalloc {

// A page is used or free, and dirty or clean. A clean page is not resident, and reads as zero. One
// that is free and dirty is *cached*.
enum class View : uint8_t { kCached, kFree };
inline constexpr size_t kViewCount = 2;

// A page has been freed *recently* until the clock has ticked this many times.
inline constexpr size_t kTicksToExpire = 4;

// Which cached pages to release. A page is *reused* if it had been freed recently when it was last
// taken, whether or not it was released in between. Any other has been *used once*.
enum class Cached : uint8_t { kUsedOnce, kExpired, kAll };

// Pages [first, end) of one region.
struct PageRange {
  size_t first = 0;
  size_t end = 0;

  constexpr size_t count() const { return end - first; }
  constexpr bool empty() const { return end <= first; }
};

// Totals over a pool's regions. Written under the pool's lock, and read without it.
struct PageTally {
  Relaxed<size_t> used;
  Relaxed<size_t> dirty;
  Relaxed<size_t> releasable;    // cached, and sharing an OS page with no used page
  Relaxed<size_t> used_once;     // releasable, and sharing an OS page with no reused page
  Relaxed<size_t> unused_bytes;  // of the regions that have no used page
  Relaxed<size_t> tick;          // the expiry clock, which is advanced without the lock
};

struct Chunk {
  struct Runs {
    uint16_t prefix;
    uint16_t longest;
    uint16_t suffix;
  };

  Bitmap<kChunkPages> used;
  Bitmap<kChunkPages> dirty;
  Bitmap<kChunkPages> reused;
  Bitmap<kChunkPages> starts;                 // first pages of the most recently taken runs
  Bitmap<kChunkPages> freed[kTicksToExpire];  // pages freed in each recent tick, as a ring
  size_t tick;                                // at which the ring was last brought up to date
  Runs runs[kViewCount];  // lets a search skip the chunk; valid where `runs_known` has the bit
  uint16_t used_pages;
  uint16_t cached_pages;
  uint8_t runs_known;
  bool huge;    // may be a huge page, or be advised as one, by us or by the program
  bool tagged;  // its part of the page map may be resident

  bool is_clean() const { return used_pages == 0 && cached_pages == 0; }
};

// Bookkeeping only: it makes no system call, and its pool's lock guards it. It lives at the front
// of a zeroed mapping of record_bytes(), followed by its tables.
class Region {
 public:
  static size_t record_bytes(size_t span_bytes);

  // `os_page_pages` is how many pages make one OS page.
  Region(Extent span, size_t os_page_pages, bool holds_large, PageTally& tally);

  Extent span() const { return span_; }
  size_t page_count() const { return span_.bytes / kPageBytes; }
  bool holds_large() const { return holds_large_; }
  bool unused(bool or_cached = true) const {
    return used_pages_ == 0 &&
           (or_cached || past_last_cached_chunk(span_.bytes / kChunkBytes) == 0);
  }

  size_t page_of(Address address) const { return (address - span_.start) / kPageBytes; }
  Extent extent_of(PageRange range) const {
    return {span_.start + range.first * kPageBytes, range.count() * kPageBytes};
  }
  PageRange range_of(Extent extent) const { return {page_of(extent.start), page_of(extent.end())}; }
  Chunk& chunk(size_t index) const { return chunks_[index]; }

  // The first page of the lowest run of `pages` in the view.
  std::optional<size_t> find(View view, size_t pages);
  // One past the highest chunk below `end` that has a cached page; 0 if none has.
  size_t past_last_cached_chunk(size_t end) const;

  // The program's allocations and frees. These also update the history of reuse and expiry.
  void take(PageRange range, size_t run_pages, bool is_sparse);
  void give(PageRange range);
  // Like give(), but marks the pages reused, so that they are not released early as used-once.
  void give_to_keep(PageRange range);
  // These change the pages' state without recording any history.
  void mark_used(PageRange range);
  void mark_free(PageRange range);
  void mark_huge(PageRange range);
  // Whole OS pages become dirty, so the range is widened to them.
  void mark_dirty(PageRange range);
  void mark_clean(PageRange range);

  // Accessors for the words of the region-wide bitmaps, to pass to next_set() and the like.
  auto used_words() const {
    return [this](size_t index) { return chunks_[index / kWords].used(index % kWords); };
  }
  auto dirty_words() const {
    return [this](size_t index) { return chunks_[index / kWords].dirty(index % kWords); };
  }
  auto cached_words() const {
    return [this](size_t index) { return dirty_words()(index) & ~used_words()(index); };
  }
  // The pages whose whole OS page is free, and has no cached page of a kind other than `which`.
  uint64_t vacant_word(Cached which, size_t index);
  size_t count_dirty(PageRange range) const;
  // Asserts that each chunk's counts match its bitmaps, and adds those to `totals`.
  void recount(PageTally& totals) const;

  Region* next = nullptr;                  // in its pool, oldest first
  std::atomic<size_t> committed_bytes{0};  // from the start; raised without the lock

 private:
  static constexpr size_t kWords = Bitmap<kChunkPages>::kWords;

  template <class Edit>
  void edit(PageRange range, Edit edit_word);
  Chunk& aged(Chunk& chunk) const;
  uint64_t recent_word(Chunk& chunk, size_t word) const;
  void note_change(size_t chunk_index);
  uint64_t whole_os_pages(uint64_t pages) const;
  uint64_t* candidates(View view) const {
    return candidates_ + static_cast<size_t>(view) * candidate_words_;
  }

  Extent span_;
  size_t os_page_pages_;
  bool holds_large_;
  PageTally& tally_;
  size_t used_pages_ = 0;
  std::array<size_t, kViewCount> no_run_of_ = {};  // a run length known to be absent, or 0
  size_t candidate_words_;
  uint64_t* candidates_;  // per view, a bit for each chunk that has a page in it
  Chunk* chunks_;
};

}  // namespace epochalloc
