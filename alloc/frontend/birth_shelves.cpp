#include "alloc/frontend/birth_shelves.h"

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
  const GranuleMap starts = starts_of_runs(holes, granules);
  const size_t first = next_set(0, kPageGranules, std::cref(starts));
  if (first == kPageGranules) return false;
  const size_t end = next_clear(first, kPageGranules, std::cref(holes));
  holes.clear(first, end);
  cursor = address_of(page) + first * kGranuleBytes;
  limit = address_of(page) + end * kGranuleBytes;
  return true;
}

size_t BirthShelves::shelf_for(const BirthPage& page) {
  const GranuleMap inside = eroded(page.holes(), 1);
  GranuleMap starts = eroded(inside, 2);
  if (!starts.any()) return kUnshelved;
  size_t grade = 0;
  for (; grade + 1 < kGrades; ++grade) {
    starts = eroded(starts, kGradeGranules[grade + 1] - kGradeGranules[grade]);
    if (!starts.any()) break;
  }
  const size_t free = page.holes().count();
  const size_t holes = free - inside.count();
  const bool roomy = free >= (holes + kVisitCostInHoles) * kRoomyGranulesPerHole;
  return (roomy ? kFirstRoomy : kFirstCramped) + grade;
}

size_t BirthShelves::claim(Filler& filler, size_t granules, Prefer prefer) {
  for (size_t sorted = 0; sorted < kMostSortedAtOnce && !shelves_[kUnsorted].empty(); ++sorted) {
    BirthPage* page = shelves_[kUnsorted].front();
    move(page, shelf_for(*page));
  }
  size_t grade = 0;
  while (kGradeGranules[grade] < granules) ++grade;
  const uint64_t grades = low_bits(kGrades) & kAllBits << grade;
  const uint64_t roomy = stocked_ & grades << kFirstRoomy;
  const uint64_t cramped = stocked_ & grades << kFirstCramped;
  uint64_t chosen = roomy;
  if (prefer == Prefer::kCramped && cramped != 0) chosen = cramped;
  if (prefer == Prefer::kRoomy && roomy == 0) chosen = cramped;
  if (chosen == 0) return 0;
  return hand_over(filler, shelves_[lowest_bit(chosen)].front());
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
  if (page->is_empty()) {
    discard(page, pages);
  } else {
    move(page, shelf_for(*page));
  }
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
  if (page->shelf == kBeingFilled) return chain;
  if (page->is_empty()) {
    discard(page, pages);
  } else if (page->shelf != kUnsorted &&
             (page->shelf == kUnshelved || page->shelf >= kFirstCramped)) {
    // Grading waits until a page is wanted, since most that are freed into soon empty. A roomy
    // page stays put: moving it would touch its neighbours' cold headers.
    move(page, kUnsorted);
  }
  return chain;
}

void BirthShelves::discard(BirthPage* page, PageHeap& pages) {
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
