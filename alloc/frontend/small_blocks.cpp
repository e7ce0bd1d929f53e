#include "alloc/frontend/small_blocks.h"

#include <new>

#include "alloc/frontend/fast_path.h"

namespace epochalloc {
namespace {

using Fate = SpanPool::Fate;

constexpr size_t kFirstBumpBin = bin_for(Domain::kPython, 1);
constexpr size_t kLastBumpBin = bin_for(Domain::kPython, kLargestBumpBlock);
static_assert(class_of_bin(kLastBumpBin).bytes == kLargestBumpBlock);

// A slab that filled is used again once this share of it is free, so that a visit yields several
// blocks.
constexpr size_t kRoomDivisor = 32;

// A roomy page repays the time spent on visiting it. Refilling a cramped one is slow, and only
// chops its holes finer; left alone, it often drains.
constexpr size_t kRoomyGranules = BumpPage::kUsableGranules / 4;
constexpr size_t kCrampedGranules = BumpPage::kUsableGranules / 16;

// Points the bin at the first word of the slab that has a free slot.
bool select_word(Bin& bin, Slab& slab) {
  const size_t slots = slab.size_class().slots;
  for (size_t word = 0; word * kWordBits < slots; ++word) {
    if (slab.live(word) == kAllBits) continue;
    const uint64_t usable = slab.usable_slots(word);
    EPOCHALLOC_ASSERT((slab.live(word) & ~usable) == 0);
    if (slab.live(word) == usable) continue;
    bin.word = &slab.live.words[word];
    bin.usable = usable;
    bin.base = slab.start() + word * kWordBits * bin.bytes;
    return true;
  }
  // One that has given up pages may hold fewer blocks than that.
  const bool is_whole = slab.pages_held == low_bits(slab.size_class().pages);
  slab.set_full(std::max<size_t>((is_whole ? slots : slab.live.count()) / kRoomDivisor, 1));
  bin.drop_slab();
  return false;
}

void leave_hole(ThreadHeap& thread) {
  if (thread.cursor != thread.limit)
    thread.bump_page->mark_dead(BumpPage::granule_of(thread.cursor));
  thread.cursor = thread.limit;
}

void leave_bump_page(ThreadHeap& thread) {
  leave_hole(thread);
  thread.bump_page = nullptr;
  thread.cursor = thread.limit = 0;
}

bool select_hole(ThreadHeap& thread, size_t bytes) {
  leave_hole(thread);
  const Extent hole = thread.bump_page->claim_hole(thread.limit, bytes);
  if (hole.bytes == 0) return false;
  thread.cursor = hole.start;
  thread.limit = hole.end();
  for (size_t line = 0; line < 4; ++line)
    __builtin_prefetch(pointer_to(hole.start + line * kCacheLineBytes), 1);
  return true;
}

bool select_bump_page(ThreadHeap& thread, BumpPage& page, size_t bytes) {
  leave_bump_page(thread);
  thread.bump_page = &page;
  thread.cursor = thread.limit = page.start();
  return select_hole(thread, bytes);
}

void drop_spare_blocks(ThreadHeap& thread) {
  for (Address& spare : thread.spare_blocks) {
    if (spare != 0) BumpPage::of(spare)->mark_dead(BumpPage::granule_of(spare));
    spare = 0;
  }
}

}  // namespace

void* SmallBlocks::allocate_owned(ThreadHeap& thread, size_t index) {
  Bin& bin = thread.bins[index];
  if (void* block = take_block(thread, bin, true)) return block;
  bool found = false;
  if (bin.bumps) {
    found = thread.bump_page != nullptr && select_hole(thread, bin.bytes);
  } else if (Slab* current = bin.slab()) {
    found = select_word(bin, *current);
  }
  while (!found && bin.ready != 0) {
    const OwnedSpan ready = thread.owned[bin.ready];
    bin.ready = ready.next_ready;
    found = select_word(bin, *pointer_to<Slab>(ready.span));
  }
  return found ? take_block(thread, bin, true) : nullptr;
}

SmallBlocks::Refill SmallBlocks::allocate(ThreadHeap& thread, size_t bin) {
  take_in(thread);
  if (void* block = allocate_owned(thread, bin)) return {block, 0};
  thread.holds_pages.set(true);
  thread.refills.add(1);
  const bool may_bump = bin >= kFirstBumpBin && bin <= kLastBumpBin;
  const bool flooding =
      may_bump && thread.flood.update(thread.live_bytes[index_of(Domain::kPython)]);
  if (!thread.bins[bin].bumps) {
    for (make_room(thread); Span* span = pool_.take(bin, thread); make_room(thread)) {
      own(thread, *static_cast<Slab*>(span));
      if (void* block = allocate_owned(thread, bin)) return {block, 0};
    }
  }
  // Outside a flood, the holes in bump pages are filled only to save a page fault.
  const bool saves_fault = may_bump && pool_.may_have(bump_list(flooding)) &&
                           !thread.runs.has(class_of_bin(bin).pages) && would_fault();
  if (flooding || saves_fault) return refill_bump_page(thread, bin, flooding);
  if (may_bump) stop_bumping(thread);
  return refill_slab(thread, bin);
}

bool SmallBlocks::would_fault() const {
  const PagePool& pool = pages_.pool(kSmallPool);
  return pool.releasable_pages() <= pool.pages_ahead();
}

// A flood wants speed. A trickle goes into cramped pages, where its survivors pin nothing new.
size_t SmallBlocks::bump_list(bool flooding) const {
  const bool cramped = flooding ? !pool_.may_have(SpanPool::kRoomyPages) && would_fault()
                                : pool_.may_have(SpanPool::kCrampedPages);
  return cramped ? SpanPool::kCrampedPages : SpanPool::kRoomyPages;
}

SmallBlocks::Refill SmallBlocks::refill_slab(ThreadHeap& thread, size_t bin) {
  const size_t pages = class_of_bin(bin).pages;
  make_room(thread);
  if (!thread.runs.has(pages)) return {nullptr, pages};
  PageMap& map = pages_.map();
  const Address start = thread.runs.pop(map, pages);
  Address page = 0;
  void* record = pool_.take_record(page);
  if (record == nullptr && thread.runs.has(1)) {
    page = thread.runs.pop(map, 1);
    map.set_tag(page, {});
    record = pool_.take_record(page);
    if (page != 0) thread.runs.push(map, page, 1);
  }
  if (record == nullptr) {
    thread.runs.push(map, start, pages);
    return {nullptr, 1};
  }
  own(thread, *new (record) Slab(address_of(&thread), pool_.generation(), start, bin, map));
  return {allocate_owned(thread, bin), 0};
}

SmallBlocks::Refill SmallBlocks::refill_bump_page(ThreadHeap& thread, size_t index, bool flooding) {
  Bin& bin = thread.bins[index];
  if (!bin.bumps) {
    thread.bumping = true;
    bin.bumps = true;
    if (void* block = allocate_owned(thread, index)) return {block, 0};
  }
  make_room(thread);
  // One try only: a page that has room may still lack a hole this long.
  if (auto* page = static_cast<BumpPage*>(pool_.take(bump_list(flooding), thread))) {
    own(thread, *page);
    if (select_bump_page(thread, *page, bin.bytes)) return {take_block(thread, bin, true), 0};
  }
  if (!flooding) {
    bin.bumps = false;
    return refill_slab(thread, index);
  }
  make_room(thread);
  if (!thread.runs.has(1)) return {nullptr, 1};
  const Address start = thread.runs.pop(pages_.map(), 1);
  pages_.map().set_tag(start, Tag::bump());
  auto* page = new (BumpPage::of(start)) BumpPage(address_of(&thread), pool_.generation());
  thread.bump_pages_made.add(1);
  own(thread, *page);
  select_bump_page(thread, *page, bin.bytes);
  return {take_block(thread, bin, true), 0};
}

void SmallBlocks::stop_bumping(ThreadHeap& thread) {
  if (!std::exchange(thread.bumping, false)) return;
  for (size_t bin = kFirstBumpBin; bin <= kLastBumpBin; ++bin) thread.bins[bin].bumps = false;
}

void SmallBlocks::free(ThreadHeap& thread, void* pointer) {
  const Address block = address_of(pointer);
  const Tag tag = pages_.map().tag(block);
  const bool in_slab = tag.kind() == Tag::Kind::kSlab;
  if (!in_slab && tag.kind() != Tag::Kind::kBump) stop_on_misuse("double free", pointer);
  Span& span = in_slab ? static_cast<Span&>(*Slab::of(tag)) : *BumpPage::of(block);
  for (Address owner = span.owner.load(std::memory_order_acquire); owner != address_of(&thread);
       owner = span.owner.load(std::memory_order_acquire)) {
    if (owner != Span::kNoOwner) return pointer_to<ThreadHeap>(owner)->inbox.push(pointer);
    Inbox::expect_absent(pointer);
    make_room(thread);
    if (!span.try_adopt(address_of(&thread))) continue;
    thread.holds_pages.set(true);
    in_slab ? own(thread, *Slab::of(tag)) : own(thread, *BumpPage::of(block));
  }
  if ((in_slab ? free_in_slab(thread, tag, block) : free_in_bump_page(thread, block)) == 0) {
    stop_on_misuse("double free", pointer);
  }
}

void SmallBlocks::take_in(ThreadHeap& thread) {
  thread.inbox.drain([&](void* block) { free(thread, block); });
}

bool SmallBlocks::is_inherited(Span& span) {
  if (span.generation == pool_.generation()) return false;
  span.generation = pool_.generation();
  span.list = Span::kUnlisted;
  return true;
}

void SmallBlocks::own(ThreadHeap& thread, Slab& slab) {
  EPOCHALLOC_ASSERT(thread.owned_count < ThreadHeap::kMostOwned);
  // Until half its blocks have been freed, most of its pages are still shared with the parent.
  if (is_inherited(slab)) slab.set_full((slab.live.count() + 1) / 2);
  slab.owned_index = thread.owned_count;
  thread.owned[thread.owned_count++] = {address_of(&slab), 0, true};
  thread.acquired_pages += count_bits(slab.pages_held);
  if (!slab.is_full()) thread.make_ready(slab);
}

// Adopting an inherited page has copied it already, since its header is in it.
void SmallBlocks::own(ThreadHeap& thread, BumpPage& page) {
  EPOCHALLOC_ASSERT(thread.owned_count < ThreadHeap::kMostOwned);
  is_inherited(page);
  thread.owned[thread.owned_count++] = {address_of(&page), 0, false};
  ++thread.acquired_pages;
}

void SmallBlocks::make_room(ThreadHeap& thread) {
  // What threads hold unwatched stays with them, so only a few may then hold much.
  const size_t share = watched_.get() || thread.is_early ? 1 : 4;
  if (thread.acquired_pages * share < ThreadHeap::kMostAcquiredPages) return;
  ++thread.overflows;
  hand_over(thread, true);
}

void SmallBlocks::trim(ThreadHeap& thread) {
  take_in(thread);
  hand_over(thread, true);
  PageReturns returns(pages_);
  thread.runs.flush(pages_.map(), returns);
}

void SmallBlocks::flush(ThreadHeap& thread) {
  take_in(thread);
  stop_bumping(thread);
  leave_bump_page(thread);
  hand_over(thread, false);
  PageReturns returns(pages_);
  thread.runs.flush(pages_.map(), returns);
  thread.holds_pages.set(false);
}

SpanPool::Fate SmallBlocks::part_with(ThreadHeap& thread, OwnedSpan owned, PageReturns& returns) {
  if (!owned.is_slab) {
    const BumpPage& page = *pointer_to<BumpPage>(owned.span);
    if (page.is_empty()) return SpanPool::kEmpty;
    const size_t room = page.room();
    if (room >= kRoomyGranules) return SpanPool::kRoomyPages;
    return room >= kCrampedGranules ? SpanPool::kCrampedPages : SpanPool::kFull;
  }
  Slab& slab = *pointer_to<Slab>(owned.span);
  if (Bin& bin = thread.bins[slab.bin]; bin.slab() == &slab) bin.drop_slab();
  const bool empty = !slab.live.any();
  if (empty || !slab.is_full()) slab.release_vacant_pages(pages_.map(), returns);
  if (empty) return SpanPool::kEmpty;
  return slab.is_full() ? SpanPool::kFull : slab.bin;
}

void SmallBlocks::hand_over(ThreadHeap& thread, bool keeps_current) {
  drop_spare_blocks(thread);
  const std::span<OwnedSpan> spans(thread.owned + 1, thread.owned_count - 1);
  Fate fates[ThreadHeap::kMostOwned] = {};
  PageReturns returns(pages_);
  bool parts_with_any = false;
  for (size_t index = 0; index < spans.size(); ++index) {
    const OwnedSpan owned = spans[index];
    EPOCHALLOC_ASSERT(pointer_to<Span>(owned.span)->owner.load() == address_of(&thread));
    const Span* current = thread.bump_page;
    if (owned.is_slab) {
      Bin& bin = thread.bins[pointer_to<Slab>(owned.span)->bin];
      bin.ready = 0;
      current = bin.slab();
    }
    const bool kept = keeps_current && address_of(current) == owned.span;
    fates[index] = kept ? SpanPool::kKept : part_with(thread, owned, returns);
    parts_with_any |= !kept;
  }
  if (parts_with_any) pool_.put(spans, fates, returns);

  thread.owned_count = 1;
  thread.acquired_pages = thread.kept_pages = 0;
  for (size_t index = 0; index < spans.size(); ++index) {
    const OwnedSpan owned = spans[index];
    if (fates[index] == SpanPool::kKept) {
      if (owned.is_slab) {
        pointer_to<Slab>(owned.span)->owned_index = thread.owned_count;
        thread.kept_pages += count_bits(pointer_to<Slab>(owned.span)->pages_held);
      }
      thread.owned[thread.owned_count++] = owned;
    } else if (fates[index] == SpanPool::kEmpty && !owned.is_slab) {
      // Only now is its header out of the pool's list.
      const Address page = round_down(owned.span, kPageBytes);
      pages_.map().set_tag(page, {});
      returns.add({page, kPageBytes});
      thread.bump_pages_made.subtract(1);
    }
  }
}

}  // namespace epochalloc
