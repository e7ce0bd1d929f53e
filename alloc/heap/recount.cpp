// A consistency check: walks every used page, and compares the bitmaps with the counters.
#include "alloc/heap/heap.h"

namespace epochalloc {
namespace {

struct Found {
  size_t live_bytes = 0;
  size_t owned_slabs = 0;
  size_t other_pages = 0;  // pages of metadata, and free runs in the threads' run caches
};

void count_slab(const Slab& slab, size_t page, Found& found) {
  EPOCHALLOC_ASSERT(page < kMostSlabPages && (slab.pages_held & bit(page)) != 0);
  if (page != lowest_bit(slab.pages_held)) return;
  for (size_t word = 0; word < SlotMap::kWords; ++word) {
    EPOCHALLOC_ASSERT((slab.live(word) & ~slab.usable_slots(word)) == 0);
  }
  // An empty slab that nobody owns would never be given back.
  EPOCHALLOC_ASSERT(slab.live.any() || slab.owner.load() != Slab::kNoOwner);
  slab.live.for_each_set([&](size_t slot) {
    const size_t bytes = slab.size_class().bytes;
    if (!Inbox::holds(pointer_to(slab.start() + slot * bytes))) found.live_bytes += bytes;
  });
  if (slab.owner.load() != Slab::kNoOwner) ++found.owned_slabs;
}

void count_region(const Region& region, const PageMap& map, Found& found) {
  const size_t end = region.page_count();
  for (size_t page = 0; (page = next_set(page, end, region.used_words())) < end;) {
    const Address start = region.extent_of({page, page}).start;
    const Tag tag = map.tag(start);
    size_t pages = 1;
    if (tag.kind() == Tag::Kind::kSlab) {
      count_slab(*Slab::of(tag), (start - Slab::of(tag)->start()) / kPageBytes, found);
    } else if (tag.kind() == Tag::Kind::kRun) {
      pages = tag.run_pages();
      EPOCHALLOC_ASSERT(next_clear(page, page + pages, region.used_words()) == page + pages);
      found.live_bytes += pages * kPageBytes;
    } else {
      ++found.other_pages;
    }
    EPOCHALLOC_ASSERT(next_clear(page, page + pages, region.dirty_words()) == page + pages);
    page += pages;
  }
}

}  // namespace

void Heap::recount() {
  if constexpr (!kAssertions) return;
  Found found{.live_bytes = pages_.mappings().used_pages() * kPageBytes};
  for (const PagePool& pool : pages_.pools()) {
    PageTally tally;
    for (const Region* region = pool.regions(); region != nullptr; region = region->next) {
      region->recount(tally);
      count_region(*region, pages_.map(), found);
    }
    for ([[maybe_unused]] const auto figure :
         {&PageTally::used, &PageTally::dirty, &PageTally::releasable, &PageTally::used_once,
          &PageTally::unused_bytes}) {
      EPOCHALLOC_ASSERT((tally.*figure).get() == (pool.tally().*figure).get());
    }
  }
  Found expected{.live_bytes = ledger().live_bytes,
                 .other_pages = slabs_.record_pages() + threads_.metadata_bytes() / kPageBytes};
  for (const Relaxed<size_t>& held : quarantine_.held_bytes) expected.live_bytes += held.get();
  threads_.for_each([&](const ThreadHeap& thread) {
    expected.owned_slabs += thread.owned_count - 1;
    expected.other_pages += thread.runs.pages();
  });
  EPOCHALLOC_ASSERT(found.live_bytes == expected.live_bytes);
  EPOCHALLOC_ASSERT(found.owned_slabs == expected.owned_slabs);
  EPOCHALLOC_ASSERT(found.other_pages == expected.other_pages);
}

}  // namespace epochalloc
