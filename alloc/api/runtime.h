// The process's heap, its settings, and the calling thread's cache.
#pragma once

#include <epochalloc/epochalloc.h>

#include "alloc/api/entry.h"

#pragma GCC visibility push(hidden)
namespace epochalloc::process {

extern constinit Os os;
extern constinit Heap heap;

// Read from the environment at first use, with a warning for each fault. The heap works before
// that is possible, on the defaults.
const Settings& settings();
// Null until then. Async-signal-safe.
const Settings* settings_if_read();

// The figures that can be had from inside malloc, with no call to another allocator.
epochalloc_stats own_stats();

// The calling thread's cache, if it has one.
ThreadCache* existing_cache();
// For a thread that is freeing: it gains a cache only after many frees, because libc also frees
// for threads whose exit handlers have already run.
ThreadCache* cache_for_free();

// The calling thread's cache, made on first use. An exiting thread borrows one for this scope.
class OwnCache {
 public:
  OwnCache() : cache_(this_thread_cache) {
    if (cache_ == &no_cache) [[unlikely]] {
      obtain();
    }
  }
  OwnCache(const OwnCache&) = delete;
  OwnCache& operator=(const OwnCache&) = delete;
  ~OwnCache() {
    if (borrowed_ && cache_ != nullptr) [[unlikely]] {
      heap.caches().retire(*cache_);
    }
  }

  // Null if epochalloc is disabled, or memory is exhausted.
  ThreadCache* get() const { return cache_; }

  static ThreadCache no_cache;

 private:
  void obtain();

  ThreadCache* cache_;
  bool borrowed_ = false;
};

}  // namespace epochalloc::process
#pragma GCC visibility pop
