#include "alloc/heap/small_blocks.h"

#include <algorithm>
#include <new>

#include "alloc/heap/fast_path.h"

namespace epochalloc {
namespace {

// A full slab is reused only once a 32nd of it is free, so that each reuse yields several blocks.
constexpr size_t kRoomDivisor = 32;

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
  // A slab that has returned some pages holds fewer blocks than `slots`, so count its live ones.
  const bool is_whole = slab.pages_held == low_bits(slab.size_class().pages);
  slab.set_full(std::max<size_t>((is_whole ? slots : slab.live.count()) / kRoomDivisor, 1));
  bin.drop_slab();
  return false;
}

}  // namespace

void* SmallBlocks::allocate_owned(ThreadHeap& thread, size_t index) {
  Bin& bin = thread.bins[index];
  if (void* block = take_block(bin)) return block;
  bool found = bin.slab() != nullptr && select_word(bin, *bin.slab());
  while (!found && bin.ready != 0) {
    const OwnedSlab ready = thread.owned[bin.ready];
    bin.ready = ready.next_ready;
    found = select_word(bin, *ready.get());
  }
  return found ? take_block(bin) : nullptr;
}

SmallBlocks::Refill SmallBlocks::allocate(ThreadHeap& thread, size_t bin) {
  take_in(thread);
  if (void* block = allocate_owned(thread, bin)) return {block, {}};
  for (make_room(thread); Slab* slab = pool_.take(bin, thread); make_room(thread)) {
    own(thread, *slab);
    if (void* block = allocate_owned(thread, bin)) return {block, {}};
  }
  return make_slab(thread, bin);
}

SmallBlocks::Refill SmallBlocks::make_slab(ThreadHeap& thread, size_t bin) {
  const PageRequest run{.pages = class_of_bin(bin).pages,
                        .least_pages = class_of_bin(bin).least_pages()};
  size_t pages = run.pages;
  while (!thread.runs.has(pages)) {
    if (--pages < run.least_pages) return {nullptr, run};
  }
  PageMap& map = pages_.map();
  const Address start = thread.runs.pop(map, pages);
  void* record = pool_.take_record(thread.runs, map);
  if (record == nullptr) {
    thread.runs.push(map, start, pages);
    return {nullptr, {.pages = 1}};
  }
  own(thread, *new (record) Slab(address_of(&thread), pool_.generation(),
                                 {start, pages * kPageBytes}, bin, map));
  return {allocate_owned(thread, bin), {}};
}

void SmallBlocks::free(ThreadHeap& thread, void* block) {
  const Tag tag = pages_.map().tag(address_of(block));
  if (tag.kind() != Tag::Kind::kSlab) stop_on_misuse("double free", block);
  Slab& slab = *Slab::of(tag);
  for (Address owner = slab.owner.load(std::memory_order_acquire); owner != address_of(&thread);
       owner = slab.owner.load(std::memory_order_acquire)) {
    if (owner != Slab::kNoOwner) return pointer_to<ThreadHeap>(owner)->inbox.push(block);
    Inbox::expect_absent(block);
    make_room(thread);
    if (slab.try_adopt(address_of(&thread))) own(thread, slab);
  }
  if (free_in_slab(thread, tag, address_of(block)) == 0) stop_on_misuse("double free", block);
}

void SmallBlocks::take_in(ThreadHeap& thread) {
  thread.outbox.post();
  thread.inbox.drain([&](void* block) { free(thread, block); });
}

void SmallBlocks::own(ThreadHeap& thread, Slab& slab) {
  EPOCHALLOC_ASSERT(thread.owned_count < ThreadHeap::kMostOwned);
  if (std::exchange(slab.generation, pool_.generation()) != pool_.generation()) {
    // In a forked child, filling an inherited slab copies its pages, so wait until it is half free.
    slab.is_listed = false;
    slab.set_full((slab.live.count() + 1) / 2);
  }
  slab.owned_index = thread.owned_count;
  thread.owned[thread.owned_count++] = {address_of(&slab), 0};
  thread.acquired_pages += count_bits(slab.pages_held);
  thread.holds_pages.set(true);
  if (!slab.is_full()) thread.make_ready(slab);
}

void SmallBlocks::make_room(ThreadHeap& thread) {
  // While the heap is asleep no timer collects threads' slabs, so each may hold only a quarter.
  const size_t share = watched_.get() ? 1 : 4;
  if (thread.acquired_pages * share < ThreadHeap::kMostAcquiredPages) return;
  ++thread.overflows;
  hand_over(thread, true);
}

void SmallBlocks::flush(ThreadHeap& thread, bool keeps_current) {
  take_in(thread);
  hand_over(thread, keeps_current);
  thread.runs.flush(pages_);
  if (!keeps_current) thread.holds_pages.set(false);
}

void SmallBlocks::hand_over(ThreadHeap& thread, bool keeps_current) {
  PageReturns returns(pages_);
  size_t kept_end = 1;
  for (size_t index = 1; index < thread.owned_count; ++index) {
    Slab& slab = *thread.owned[index].get();
    EPOCHALLOC_ASSERT(slab.owner.load() == address_of(&thread));
    Bin& bin = thread.bins[slab.bin];
    bin.ready = 0;
    if (bin.slab() == &slab && keeps_current) {
      slab.owned_index = kept_end;
      std::swap(thread.owned[index], thread.owned[kept_end++]);
      continue;
    }
    if (bin.slab() == &slab) bin.drop_slab();
    if (!slab.is_full() || !slab.live.any()) slab.release_vacant_pages(pages_.map(), returns);
  }
  if (kept_end != thread.owned_count) {
    pool_.put({thread.owned + kept_end, thread.owned + thread.owned_count}, returns);
  }
  thread.owned_count = kept_end;
  thread.acquired_pages = 0;
}

}  // namespace epochalloc
