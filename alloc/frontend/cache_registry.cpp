#include "alloc/frontend/cache_registry.h"

#include <new>

namespace epochalloc {
namespace {

// In this time every running thread takes a timer interrupt, which is as good as a barrier.
constexpr uint64_t kBarrierBySleepingNs = 10 * kMillisecondNs;
constexpr uint64_t kForkPollNs = 20'000;
// A thread stays in its cache for microseconds, unless a signal handler has stopped it there.
constexpr uint64_t kLongestForkWaitNs = kSecondNs;

bool is_closed(const ThreadCache& cache) {
  return cache.owned && cache.size_limit.load(std::memory_order_relaxed) == 0;
}
bool is_busy(const ThreadCache& cache) { return cache.busy.load(std::memory_order_acquire); }
void open(ThreadCache& cache) {
  cache.size_limit.store(ThreadCache::kOpen, std::memory_order_release);
}

ThreadCache* adopt(ThreadCache& cache) {
  cache.owned = true;
  cache.leave();
  open(cache);
  return &cache;
}

}  // namespace

ThreadCache* CacheRegistry::acquire() {
  {
    const Guard guard(lock_);
    if (spares_ != nullptr) return adopt(*std::exchange(spares_, spares_->next_spare));
  }
  const Address memory = pages_.take({.pages = kCachePages}).start;
  if (memory == 0) return nullptr;
  auto* cache = new (pointer_to(memory)) ThreadCache;
  const Guard guard(lock_);
  cache->next = first_.load(std::memory_order_relaxed);
  first_.store(cache, std::memory_order_release);
  count_.add(1);
  return adopt(*cache);
}

void CacheRegistry::retire(ThreadCache& cache) {
  const Guard guard(lock_);
  make_spare(cache);
}

bool CacheRegistry::retire_unless_forking(ThreadCache& cache) {
  while (!lock_.try_lock()) {
    if (forking_.get()) {
      cache.abandoned.store(true, std::memory_order_release);
      return false;
    }
    os_.sleep_ns(kForkPollNs);
  }
  make_spare(cache);
  lock_.unlock();
  return true;
}

void CacheRegistry::reopen(ThreadCache& cache) {
  if (cache.abandoned.load(std::memory_order_acquire)) {
    make_spare(cache);
  } else {
    open(cache);
  }
}

void CacheRegistry::make_spare(ThreadCache& cache) {
  blocks_.empty(cache);
  cache.abandoned.store(false, std::memory_order_relaxed);
  cache.epochs.clear();
  cache.choice = {};
  cache.owned = false;
  cache.next_spare = std::exchange(spares_, &cache);
}

// False if there was none to close.
bool CacheRegistry::close_others(const ThreadCache* own, bool only_with_blocks) const {
  bool any = false;
  for_each([&](ThreadCache& cache) {
    if (&cache == own || !cache.owned || (only_with_blocks && !cache.holds_blocks.get())) return;
    cache.size_limit.store(0, std::memory_order_relaxed);
    any = true;
  });
  return any;
}

bool CacheRegistry::synchronise(bool may_sleep) {
  if (os_.barrier_all_threads()) return true;
  if (may_sleep) os_.sleep_ns(kBarrierBySleepingNs);
  return may_sleep;
}

void CacheRegistry::empty_others(const ThreadCache* own, bool may_sleep) {
  const Guard guard(lock_);
  if (!close_others(own, true)) return;
  const bool synchronised = synchronise(may_sleep);
  for_each([&](ThreadCache& cache) {
    if (!is_closed(cache)) return;
    if (synchronised && !is_busy(cache)) blocks_.empty(cache);
    reopen(cache);
  });
}

void CacheRegistry::lock_for_fork(const ThreadCache* own) {
  lock_.lock();
  forking_.set(true);
  if (!close_others(own, false)) return;
  synchronise(true);
  const uint64_t deadline_ns = os_.now_ns() + kLongestForkWaitNs;
  for_each([&](ThreadCache& cache) {
    if (!is_closed(cache)) return;
    bool at_rest = !is_busy(cache);
    for (; !at_rest && os_.now_ns() < deadline_ns; at_rest = !is_busy(cache)) {
      os_.sleep_ns(kForkPollNs);
    }
    cache.whole_at_fork = at_rest;
  });
}

void CacheRegistry::unlock_after_fork(bool in_child) {
  for_each([&](ThreadCache& cache) {
    if (!is_closed(cache)) return;
    if (!in_child) {
      reopen(cache);
    } else if (cache.whole_at_fork) {
      make_spare(cache);
    } else {
      cache.owned = false;  // caught half way through a change, so it is never used again
      cache.epochs.clear();
    }
  });
  forking_.set(false);
  lock_.unlock();
}

}  // namespace epochalloc
