#include "alloc/frontend/small_blocks.h"

#include "alloc/base/report.h"
#include "alloc/frontend/fast_path.h"

namespace epochalloc {

// Holds one arena's lock at a time, and keeps it while the same arena is asked for again.
class ArenaLock {
 public:
  ArenaLock() = default;
  ArenaLock(const ArenaLock&) = delete;
  ArenaLock& operator=(const ArenaLock&) = delete;
  ~ArenaLock() {
    if (held_ != nullptr) held_->lock.unlock();
  }

  Arena& hold(Arena& arena) {
    if (held_ == &arena) return arena;
    if (held_ != nullptr) held_->lock.unlock();
    held_ = &arena;
    if (!arena.lock.try_lock()) {
      had_to_wait_ = true;
      arena.lock.lock();
    }
    return arena;
  }

  bool had_to_wait() const { return had_to_wait_; }

 private:
  Arena* held_ = nullptr;
  bool had_to_wait_ = false;
};

namespace {

// Enough to spread the cost of a lock. More would scatter a record over recycled blocks.
constexpr size_t kBirthBinBlocks = 32;
constexpr size_t kFloodBytes = 64 * kKiB;

// A slab bin starts small, and doubles each time that it runs dry. A thread that only frees has
// no use for the blocks, so overflowing grows it no further than a worthwhile batch.
constexpr size_t kFirstBinBlocks = 2;
constexpr size_t kBatchBlocks = 32;
constexpr size_t kMostBinBlocks = 1024;
constexpr size_t kMostBinBytes = 64 * kKiB;

void widen(ThreadCache& cache, size_t index, size_t most_blocks) {
  Bin& bin = cache.bins[index];
  size_t capacity = kBirthBinBlocks;
  if (!is_birth_bin(index)) {
    const SizeClass& size_class = class_of_bin(index);
    bin.reciprocal = size_class.reciprocal;
    capacity = std::min({std::max<size_t>(2 * bin.capacity, kFirstBinBlocks), most_blocks,
                         size_class.slot_at(kMostBinBytes)});
  }
  if (capacity <= bin.capacity) return;
  bin.room = static_cast<uint16_t>(bin.room + capacity - bin.capacity);
  bin.capacity = static_cast<uint16_t>(capacity);
  cache.active_bins.set(index);
}

}  // namespace

void* SmallBlocks::allocate(ThreadCache& cache, size_t bin, Supply& supply) {
  cache.holds_blocks.set(true);
  if (cache.bins[bin].head != nullptr) return cache.bins[bin].pop();
  if (!is_birth_bin(bin)) return refill_slab_bin(cache, bin, supply);

  const size_t granules = block_bytes_of(bin) / kGranuleBytes;
  if (void* block = bump(cache.filler, granules)) return block;
  if (cache.filler.seek(granules)) return bump(cache.filler, granules);
  return refill_births(cache, granules, supply);
}

void* SmallBlocks::refill_births(ThreadCache& cache, size_t granules, Supply& supply) {
  size_t claimed = 0;
  {
    ArenaLock lock;
    retire_filler(cache, lock);
    BirthShelves& births = lock.hold(arenas_[cache.choice.arena()]).births;
    if (supply.blocks != 0) {
      pages_.map().set_tag(supply.blocks, Tag::birth(cache.choice.arena()));
      claimed = births.claim_fresh(cache.filler, std::exchange(supply.blocks, 0));
    } else {
      claimed = births.claim(cache.filler, granules, preference(cache));
    }
    choose_arena(cache, lock.had_to_wait());
  }
  if (claimed == 0) return nullptr;
  handed_out_.add(&cache, Domain::kPython, claimed * kGranuleBytes);
  cache.birth_streak_bytes += claimed * kGranuleBytes;
  cache.filler.seek(granules);
  return bump(cache.filler, granules);
}

// A trickle of objects goes into cramped pages, where its survivors pin nothing new. A flood is a
// message being built: it wants speed, and takes a cramped page only to save a page fault.
BirthShelves::Prefer SmallBlocks::preference(const ThreadCache& cache) const {
  if (cache.birth_streak_bytes < kFloodBytes) return BirthShelves::Prefer::kCramped;
  return pages_.pool(false).releasable_pages() == 0 ? BirthShelves::Prefer::kRoomy
                                                    : BirthShelves::Prefer::kOnlyRoomy;
}

void SmallBlocks::retire_filler(ThreadCache& cache, ArenaLock& lock) {
  if (cache.filler.page == nullptr) return;
  Arena& arena = arenas_[pages_.map().tag(address_of(cache.filler.page)).birth_arena()];
  const size_t unused = lock.hold(arena).births.retire(cache.filler, pages_);
  handed_out_.subtract(&cache, Domain::kPython, unused * kGranuleBytes);
}

void* SmallBlocks::refill_slab_bin(ThreadCache& cache, size_t bin, Supply& supply) {
  Bin& cached = cache.bins[bin];
  // A retry with a supply is the same refill, unless the cache was emptied in between.
  if (supply.blocks == 0 || cached.capacity == 0) widen(cache, bin, kMostBinBlocks);
  BlockChain chain;
  {
    ArenaLock lock;
    SlabShelves& slabs = lock.hold(arenas_[cache.choice.arena()]).slabs;
    if (supply.blocks != 0) {
      if (!slabs.records().has_room()) {
        if (supply.records == 0) return nullptr;
        slabs.records().add_page(std::exchange(supply.records, 0));
      }
      slabs.add(std::exchange(supply.blocks, 0), bin, cache.choice.arena(), pages_.map());
    }
    chain = slabs.take(bin, cached.capacity / 2);
    choose_arena(cache, lock.had_to_wait());
  }
  if (chain.count == 0) return nullptr;
  handed_out_.add(&cache, domain_of_bin(bin), chain.count * class_of_bin(bin).bytes);
  cached.head = chain.first;
  cached.room = static_cast<uint16_t>(cached.capacity - chain.count);
  return cached.pop();
}

void SmallBlocks::choose_arena(ThreadCache& cache, bool had_to_wait) {
  const size_t step = 1 + address_of(&cache) / kPageBytes % 5;
  if (cache.choice.note_refill(had_to_wait, step)) arena_count_.raise_to(cache.choice.arena() + 1);
}

void SmallBlocks::deallocate(ThreadCache* cache, size_t bin, void* block) {
  if (cache == nullptr) {
    flush(nullptr, bin, {new (block) FreeBlock{nullptr}, 1});
    return;
  }
  Bin& cached = cache->bins[bin];
  if (cached.head == block) stop_on_misuse("double free", block);
  cache->holds_blocks.set(true);
  if (cached.room == 0 && cached.capacity < kBatchBlocks) widen(*cache, bin, kBatchBlocks);
  if (cached.room == 0) flush_bin(*cache, bin);
  cached.push(block);
}

void SmallBlocks::flush_bin(ThreadCache& cache, size_t bin) {
  Bin& cached = cache.bins[bin];
  const BlockChain chain{std::exchange(cached.head, nullptr),
                         static_cast<size_t>(cached.capacity - cached.room)};
  cached.room = cached.capacity;
  if (is_birth_bin(bin)) cache.birth_streak_bytes = 0;
  cache.flushed_bytes += chain.count * block_bytes_of(bin);
  flush(&cache, bin, chain);
}

void SmallBlocks::flush(ThreadCache* cache, size_t bin, BlockChain chain) {
  const size_t bytes = block_bytes_of(bin);
  handed_out_.subtract(cache, block_domain_of(bin), chain.count * bytes);
  ArenaLock lock;
  for (FreeBlock* block = chain.first; block != nullptr;) {
    const Tag tag = pages_.map().tag(address_of(block));
    if (is_birth_bin(bin) && tag.kind() == Tag::Kind::kBirth) {
      BirthShelves& births = lock.hold(arenas_[tag.birth_arena()]).births;
      block = births.free_on_one_page(block, bytes / kGranuleBytes, pages_);
    } else if (tag.kind() == Tag::Kind::kSlab && tag.bin() == bin) {
      Slab* slab = Slab::of(tag);
      block = lock.hold(arenas_[slab->arena()]).slabs.free_in_one_slab(block, slab, pages_);
    } else {
      stop_on_misuse("double free, or write to a freed block, found", block);
    }
  }
}

void SmallBlocks::empty(ThreadCache& cache) {
  cache.active_bins.for_each_set([&](size_t bin) {
    if (cache.bins[bin].head != nullptr) flush_bin(cache, bin);
    cache.bins[bin] = {};
  });
  cache.active_bins = {};
  cache.flushed_bytes = 0;
  cache.holds_blocks.set(false);
  ArenaLock lock;
  retire_filler(cache, lock);
}

void SmallBlocks::sweep() {
  for (Arena& arena : arenas_in_use()) {
    const Guard guard(arena.lock);
    arena.slabs.sweep(pages_);
  }
}

size_t SmallBlocks::record_bytes() const {
  size_t bytes = 0;
  for (const Arena& arena : arenas_in_use()) {
    bytes += arena.births.page_count() * BirthPage::kHeaderBytes +
             arena.slabs.records().page_count() * kPageBytes;
  }
  return bytes;
}

// Every cache is closed and at rest by now, so the count of arenas stays as it is.
void SmallBlocks::lock_for_fork() {
  for (Arena& arena : arenas_in_use()) arena.lock.lock();
}

void SmallBlocks::unlock_after_fork() {
  for (Arena& arena : arenas_in_use()) arena.lock.unlock();
}

}  // namespace epochalloc
