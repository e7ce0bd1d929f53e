// Moves small blocks between thread caches and arenas, a batch at a time.
#pragma once

#include <span>

#include "alloc/frontend/handed_out_bytes.h"

namespace epochalloc {

class ArenaLock;

// Nothing here makes a system call. Callers have entered the cache that they pass.
class SmallBlocks {
 public:
  // `arenas` is all zeros.
  constexpr SmallBlocks(PageHeap& pages, HandedOutBytes& handed_out, Arena (&arenas)[kMostArenas])
      : pages_(pages), handed_out_(handed_out), arenas_(arenas) {}

  // Pages that the caller took for a refill that had failed without them.
  struct Supply {
    Address blocks = 0;
    Address records = 0;
  };

  // A block of the bin's size. Null if that needs a supply that it was not given. What it uses of
  // the supply it zeroes.
  void* allocate(ThreadCache& cache, size_t bin, Supply& supply);
  // With no cache, the block goes straight to its page.
  void deallocate(ThreadCache* cache, size_t bin, void* block);

  // Returns all that the cache holds to the arenas.
  void empty(ThreadCache& cache);
  // Returns the vacant pages of slabs to the page heap.
  void sweep();

  size_t record_bytes() const;
  size_t arena_bytes() const { return arenas_in_use().size_bytes(); }

  void lock_for_fork();
  void unlock_after_fork();

 private:
  void* refill_births(ThreadCache& cache, size_t granules, Supply& supply);
  void* refill_slab_bin(ThreadCache& cache, size_t bin, Supply& supply);
  BirthShelves::Prefer preference(const ThreadCache& cache) const;
  void retire_filler(ThreadCache& cache, ArenaLock& lock);
  void flush(ThreadCache* cache, size_t bin, BlockChain chain);
  void flush_bin(ThreadCache& cache, size_t bin);
  void choose_arena(ThreadCache& cache, bool had_to_wait);
  std::span<Arena> arenas_in_use() const { return {arenas_, arena_count_.get()}; }

  PageHeap& pages_;
  HandedOutBytes& handed_out_;
  Arena* const arenas_;
  Relaxed<size_t> arena_count_{1};  // only grows, and only from within a cache
};

}  // namespace epochalloc
