// Every thread's cache, and the other side of the handshake in ThreadCache.
#pragma once

#include "alloc/frontend/small_blocks.h"

namespace epochalloc {

// Caches are reused and never unmapped, so their list can be read without the lock.
class CacheRegistry {
 public:
  constexpr CacheRegistry(Os& os, PageHeap& pages, SmallBlocks& blocks)
      : os_(os), pages_(pages), blocks_(blocks) {}

  // Null if memory is exhausted.
  ThreadCache* acquire();
  void retire(ThreadCache& cache);
  // For a thread that is exiting, which a fork handler that runs after ours may be waiting to join.
  // So during a fork it leaves the cache for the forking thread to retire, and returns false.
  bool retire_unless_forking(ThreadCache& cache);

  // Like ThreadCache::enter(), but waits while another thread has the cache closed.
  void enter(ThreadCache& cache) {
    while (cache.enter() == 0) [[unlikely]] {
        cache.leave();
        const Guard wait(lock_);
      }
  }

  // Empties every cache but `own` whose thread is not in the allocator right now. Where the kernel
  // offers no barrier, that takes a short sleep, and is skipped unless `may_sleep`.
  void empty_others(const ThreadCache* own, bool may_sleep);

  template <class Visit>
  void for_each(Visit visit) const {
    for (ThreadCache* cache = first_.load(std::memory_order_acquire); cache != nullptr;
         cache = cache->next) {
      visit(*cache);
    }
  }

  size_t metadata_bytes() const { return count_.get() * kCachePages * kPageBytes; }

  // Closes the other threads' caches, and waits for those threads to leave them.
  void lock_for_fork(const ThreadCache* own);
  // In a child, what the lost threads' caches held goes back to the arenas.
  void unlock_after_fork(bool in_child);

 private:
  static constexpr size_t kCachePages = pages_for(sizeof(ThreadCache));

  bool close_others(const ThreadCache* own, bool only_with_blocks) const;
  bool synchronise(bool may_sleep);
  void reopen(ThreadCache& cache);
  void make_spare(ThreadCache& cache);

  Os& os_;
  PageHeap& pages_;
  SmallBlocks& blocks_;
  Lock lock_;              // held for as long as any owned cache is closed; guards the spares
  Relaxed<bool> forking_;  // `lock_` is held until after a fork
  std::atomic<ThreadCache*> first_{nullptr};
  ThreadCache* spares_ = nullptr;
  Relaxed<size_t> count_;
};

// The owner's use of its cache, on the slow path.
class CacheVisit {
 public:
  CacheVisit(CacheRegistry& registry, ThreadCache* cache) : cache_(cache) {
    if (cache != nullptr) registry.enter(*cache);
  }
  CacheVisit(const CacheVisit&) = delete;
  CacheVisit& operator=(const CacheVisit&) = delete;
  ~CacheVisit() {
    if (cache_ != nullptr) cache_->leave();
  }

 private:
  ThreadCache* cache_;
};

}  // namespace epochalloc
