// An arena's birth-order pages that have survivors, sorted by the holes between them.
#pragma once

#include "alloc/backend/page_heap.h"
#include "alloc/base/list.h"
#include "alloc/frontend/birth_page.h"
#include "alloc/frontend/free_block.h"

namespace epochalloc {

// A thread's claim on the holes of one page. It bumps through them with no lock.
struct Filler {
  Address cursor = 0;
  Address limit = 0;  // the end of the current hole
  BirthPage* page = nullptr;
  GranuleMap holes;  // the others

  // Moves to the page's first hole of at least `granules`. False, with no current hole, if none is.
  bool seek(size_t granules);
  void leave_hole();
};

// The arena's lock guards it.
class BirthShelves {
 public:
  enum class Prefer : uint8_t { kCramped, kRoomy, kOnlyRoomy };

  // Gives the filler a page with survivors and a hole of `granules`. Returns the granules claimed.
  size_t claim(Filler& filler, size_t granules, Prefer prefer);
  // The same with a page that the caller has just taken and tagged.
  size_t claim_fresh(Filler& filler, Address page);
  // Takes back the filler's page. Returns the granules that it had not used.
  size_t retire(Filler& filler, PageHeap& pages);

  // Frees blocks of one length from the front of the chain while they are on the same page.
  FreeBlock* free_on_one_page(FreeBlock* chain, size_t granules, PageHeap& pages);

  size_t page_count() const { return page_count_.get(); }

 private:
  // A page's grade is the last of these lengths that its longest hole reaches.
  static constexpr size_t kGradeGranules[] = {4, 8, 16, 32, kMostBirthGranules};
  static constexpr size_t kGrades = std::size(kGradeGranules);

  // A roomy page repays the time spent on visiting it and on stepping from hole to hole. Refilling
  // a cramped one is slow, and only chops its holes finer; left alone, it often drains.
  static constexpr size_t kVisitCostInHoles = 4;
  static constexpr size_t kRoomyGranulesPerHole = 8;

  // Shelves, in the order of preference. Tighter pages have more survivors, and are likelier to
  // stay.
  static constexpr size_t kUnshelved = 0;
  static constexpr size_t kFirstRoomy = 1;
  static constexpr size_t kFirstCramped = kFirstRoomy + kGrades;
  static constexpr size_t kUnsorted = kFirstCramped + kGrades;  // freed into since it was graded
  static constexpr size_t kBeingFilled = kUnsorted + 1;
  static constexpr size_t kMostSortedAtOnce = 16;

  static size_t shelf_for(const BirthPage& page);
  void move(BirthPage* page, size_t shelf);
  void discard(BirthPage* page, PageHeap& pages);
  size_t hand_over(Filler& filler, BirthPage* page);

  List<BirthPage> shelves_[kUnsorted + 1];
  uint64_t stocked_ = 0;  // a bit for each sorted shelf that has a page
  Relaxed<size_t> page_count_;
};

}  // namespace epochalloc
