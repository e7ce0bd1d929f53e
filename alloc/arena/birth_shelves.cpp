#include "alloc/arena/birth_shelves.h"

#include <new>

#include "alloc/base/report.h"

namespace epochalloc {

void Filler::leave_hole() {
  if (cursor != limit) {
    const size_t first = BirthPage::granule_of(cursor);
    holes.set(first, first + (limit - cursor) / kGranuleBytes);
  }
  cursor = limit = 0;
}

bool Filler::seek(size_t granules) {
  leave_hole();
  find_run(holes, [&](size_t first, size_t end) {
    if (end - first < granules) return false;
    holes.clear(first, end);
    cursor = address_of(page) + first * kGranuleBytes;
    limit = address_of(page) + end * kGranuleBytes;
    return true;
  });
  return limit != 0;
}

size_t BirthShelves::claim(Filler& filler, size_t granules) {
  // The tightest fit goes first: a page that is mostly survivors is the likeliest to stay.
  const uint64_t fitting = kAllBits << granules;
  for (size_t sorted = 0; sorted < kMostSortedAtOnce && !shelves_[kUnsorted].empty(); ++sorted) {
    BirthPage* page = shelves_[kUnsorted].front();
    const size_t longest = std::min(page->longest_hole(), kMostBirthGranules);
    move(page, longest >= kShortestUsefulHole ? longest : kUnshelved);
  }
  if ((stocked_ & fitting) == 0) return 0;
  return hand_over(filler, shelves_[lowest_bit(stocked_ & fitting)].front());
}

size_t BirthShelves::claim_fresh(Filler& filler, Address page) {
  page_count_.add(1);
  return hand_over(filler, new (pointer_to(page)) BirthPage);
}

size_t BirthShelves::hand_over(Filler& filler, BirthPage* page) {
  move(page, kBeingFilled);
  filler.page = page;
  filler.holes = page->claim_holes();
  return filler.holes.count();
}

size_t BirthShelves::retire(Filler& filler, PageHeap& pages) {
  filler.leave_hole();
  const GranuleMap unused = std::exchange(filler.holes, {});
  BirthPage* page = std::exchange(filler.page, nullptr);
  page->return_holes(unused);
  move(page, kUnshelved);
  settle(page, pages);
  return unused.count();
}

FreeBlock* BirthShelves::free_on_one_page(FreeBlock* chain, size_t granules, PageHeap& pages) {
  BirthPage* page = BirthPage::of(address_of(chain));
  do {
    if (!page->mark_free(BirthPage::granule_of(address_of(chain)), granules)) {
      stop_on_misuse("double free", chain);
    }
    chain = chain->next;
  } while (BirthPage::of(address_of(chain)) == page);
  if (page->shelf != kBeingFilled) settle(page, pages);
  return chain;
}

// Pages are measured when one is wanted, not here: most that are freed into soon empty.
void BirthShelves::settle(BirthPage* page, PageHeap& pages) {
  if (!page->is_empty()) {
    if (page->shelf != kUnsorted) move(page, kUnsorted);
    return;
  }
  move(page, kUnshelved);
  page_count_.subtract(1);
  pages.map().set_tag(address_of(page), {});
  pages.give({address_of(page), kPageBytes});
}

void BirthShelves::move(BirthPage* page, size_t shelf) {
  const auto is_listed = [](size_t which) { return which != kUnshelved && which != kBeingFilled; };
  const size_t from = page->shelf;
  if (is_listed(from)) {
    shelves_[from].remove(page);
    if (shelves_[from].empty()) stocked_ &= ~bit(from);
  }
  page->shelf = shelf;
  if (!is_listed(shelf)) return;
  shelves_[shelf].push_back(page);
  if (shelf != kUnsorted) stocked_ |= bit(shelf);
}

}  // namespace epochalloc
