// Measures and purges another allocator's cache. Calls into that allocator can be slow and can
// block the program's threads, so each kind of call has its own time budget.
#pragma once

#include "alloc/base/lock.h"
#include "alloc/base/time_share.h"
#include "alloc/compat/other_malloc.h"
#include "alloc/pages/page_heap.h"

namespace epochalloc {

struct OtherLedger {
  size_t live_bytes = 0;
  size_t cached_bytes = 0;
};

// Any thread may call these, from outside every allocator. Each purge is made only if more than
// `keep_bytes` is cached.
class OtherMallocWatch {
 public:
  constexpr OtherMallocWatch(Os& os, PageHeap& pages) : os_(os), pages_(pages) {}

  void attach(OtherMalloc* other) { other_.store(other, std::memory_order_release); }
  bool is_attached() const { return other() != nullptr; }

  // Some allocators' locks are not safe across fork, so fork waits for our calls into them to end.
  void lock_for_fork(bool may_wait);
  void unlock_after_fork(bool in_child);

  void measure();
  // The figures as last measured. Unlike the other methods, it is safe inside an allocator.
  OtherLedger ledger() const { return {live_bytes_.get(), cached_bytes_.get()}; }

  bool is_due(uint64_t now_ns) const { return now_ns >= due_ns_.get(); }
  // Whether the allocator has ever held enough memory for the background thread to watch it.
  bool is_sizeable() const { return sizeable_.get(); }

  void purge_if_due(size_t keep_bytes);
  // False if the time budget is spent, in which case the caller should try again later.
  bool purge_when_idle(size_t keep_bytes);
  // Returns the bytes released, or nullopt if the time budget is spent.
  std::optional<size_t> purge_on_request(size_t keep_bytes);

 private:
  OtherMalloc* other() const { return other_.load(std::memory_order_acquire); }
  std::optional<size_t> purge_within(TimeShare& share, size_t keep_bytes);
  size_t cached_bytes(OtherFigures figures);
  int64_t unexplained_bytes(size_t resident_bytes, OtherFigures figures) const;

  Os& os_;
  PageHeap& pages_;
  std::atomic<OtherMalloc*> other_{nullptr};  // publishes the functions that it has bound
  // Written under the lock, and read without it.
  Relaxed<uint64_t> due_ns_;
  Relaxed<bool> sizeable_;
  Relaxed<size_t> live_bytes_;
  Relaxed<size_t> cached_bytes_;

  Lock lock_;                     // guards calls to the allocator, and what follows
  bool locked_for_fork_ = false;  // for the one thread that is forking
  // unexplained_bytes() after the last purge. Only growth beyond it counts as cache.
  std::optional<int64_t> baseline_bytes_;
  TimeShare measuring_{50, 5 * kSecondNs};
  TimeShare working_{50, 1 * kSecondNs};
  TimeShare idling_{50, 10 * kSecondNs};
  TimeShare requested_{10, 10 * kSecondNs};
};

}  // namespace epochalloc
