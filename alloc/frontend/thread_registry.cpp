#include "alloc/frontend/thread_registry.h"

#include <new>

#include "alloc/base/wait.h"

namespace epochalloc {
namespace {

// In this time every running thread takes a timer interrupt, which is as good as a barrier.
constexpr uint64_t kBarrierBySleepingNs = 10 * kMillisecondNs;
// A thread stays in its heap for microseconds, unless a signal handler has stopped it there.
constexpr uint64_t kLongestForkWaitNs = kSecondNs;
// Less is left with a sleeper, or a program that polls would have demand each time that it woke.
constexpr size_t kSleepersPages = pages_for(256 * kKiB);
// Current spans alone can be over 1 MiB for each thread. Taking them up again takes microseconds.
constexpr size_t kMostOwnedPagesOfAll = pages_for(6 * kMiB);
constexpr size_t kEarlyHeaps = 2;

bool is_closed(const ThreadHeap& thread) { return thread.in_use && !thread.is_open(); }
bool is_busy(const ThreadHeap& thread) { return thread.busy.load(std::memory_order_acquire) != 0; }
size_t owned_pages(const ThreadHeap& thread) {
  return peek(thread.acquired_pages) + peek(thread.kept_pages);
}

size_t takeable_pages(const ThreadHeap& thread, bool with_current_spans) {
  const size_t span_pages = with_current_spans ? owned_pages(thread) : peek(thread.acquired_pages);
  return span_pages + thread.runs.pages();
}

bool has_refilled_since_sweep(ThreadHeap& thread) {
  const uint64_t refills = thread.refills.get();
  return std::exchange(thread.refills_at_sweep, refills) != refills;
}

void close(ThreadHeap& thread) {
  thread.size_limit.store(0, std::memory_order_relaxed);
  thread.identity.store(0, std::memory_order_relaxed);
}

void open(ThreadHeap& thread) {
  thread.identity.store(address_of(&thread), std::memory_order_release);
  thread.size_limit.store(kLargestSlabBlock + 1, std::memory_order_release);
}

ThreadHeap* put_to_use(ThreadHeap& thread) {
  thread.in_use = true;
  thread.calls.set(0);
  thread.leave();
  open(thread);
  return &thread;
}

ThreadHeap* make_heap(Address memory) {
  auto* thread = new (pointer_to(memory)) ThreadHeap;
  for (size_t index = 0; index < kBinCount; ++index) {
    Bin& bin = thread->bins[index];
    bin.drop_slab();
    bin.bytes = class_of_bin(index).bytes;
    thread->slot_sizes[index] = {class_of_bin(index).reciprocal, bin.bytes};
  }
  return thread;
}

}  // namespace

ThreadHeap* ThreadRegistry::acquire() {
  {
    const Guard guard(lock_);
    if (spares_ != nullptr) return put_to_use(*std::exchange(spares_, spares_->next_spare));
  }
  const Address memory = pages_.take({.pages = kHeapPages}).start;
  if (memory == 0) return nullptr;
  ThreadHeap* thread = make_heap(memory);
  const Guard guard(lock_);
  thread->is_early = count_.get() < kEarlyHeaps;
  thread->next = first_.load(std::memory_order_relaxed);
  first_.store(thread, std::memory_order_release);
  count_.add(1);
  return put_to_use(*thread);
}

void ThreadRegistry::retire(ThreadHeap& thread) {
  const Guard guard(lock_);
  make_spare(thread);
}

bool ThreadRegistry::retire_unless_forking(ThreadHeap& thread) {
  for (; !lock_.try_lock(); os_.sleep_ns(kPollNs)) {
    if (!forking_.get()) continue;
    thread.abandoned.store(true, std::memory_order_release);
    return false;
  }
  make_spare(thread);
  lock_.unlock();
  return true;
}

void ThreadRegistry::reopen(ThreadHeap& thread) {
  if (thread.abandoned.load(std::memory_order_acquire)) {
    make_spare(thread);
  } else {
    open(thread);
  }
}

void ThreadRegistry::make_spare(ThreadHeap& thread) {
  blocks_.flush(thread);
  thread.abandoned.store(false, std::memory_order_relaxed);
  thread.epochs.clear();
  thread.flood.restart(thread.live_bytes[index_of(Domain::kPython)]);
  thread.in_use = false;
  thread.next_spare = std::exchange(spares_, &thread);
}

bool ThreadRegistry::synchronise(bool may_sleep) {
  if (os_.barrier_all_threads()) return true;
  if (may_sleep) os_.sleep_ns(kBarrierBySleepingNs);
  return may_sleep;
}

bool ThreadRegistry::is_crowded() const {
  size_t pages = 0;
  for_each([&](const ThreadHeap& thread) { pages += thread.in_use ? owned_pages(thread) : 0; });
  return pages > kMostOwnedPagesOfAll;
}

size_t ThreadRegistry::collect(const ThreadHeap* own, Which which) {
  const Guard guard(lock_);
  bool any_closed = false;
  size_t at_work = 0;
  const bool crowded = is_crowded();
  for_each([&](ThreadHeap& thread) {
    if (&thread == own || !thread.in_use) return;
    bool holds_enough = thread.holds_pages.get();
    if (which == Which::kSleepers) {
      const bool has_worked = has_refilled_since_sweep(thread);
      at_work += has_worked;
      if (has_worked && !crowded) return;
      holds_enough = takeable_pages(thread, crowded) >= kSleepersPages;
    }
    if (!holds_enough && thread.inbox.empty()) return;
    close(thread);
    any_closed = true;
  });
  const bool synchronised = any_closed && synchronise(which != Which::kAllIfQuick);
  for_each([&](ThreadHeap& thread) {
    // A block may reach the inbox of a heap that has just been retired.
    if (!thread.in_use && !thread.is_lost.get() && !thread.inbox.empty()) blocks_.flush(thread);
    if (!is_closed(thread)) return;
    // With a call under way, a signal handler may have stopped it while it holds a pool's lock.
    if (synchronised && !is_busy(thread) && thread.calls.get() == 0) {
      which == Which::kSleepers && !crowded ? blocks_.trim(thread) : blocks_.flush(thread);
    }
    reopen(thread);
  });
  return at_work;
}

void ThreadRegistry::lock_for_fork(const ThreadHeap* own) {
  lock_.lock();
  forking_.set(true);
  bool any_closed = false;
  for_each([&](ThreadHeap& thread) {
    if (&thread == own || !thread.in_use) return;
    close(thread);
    any_closed = true;
  });
  if (!any_closed) return;
  synchronise(true);
  const uint64_t deadline_ns = os_.now_ns() + kLongestForkWaitNs;
  for_each([&](ThreadHeap& thread) {
    if (!is_closed(thread)) return;
    thread.whole_at_fork =
        wait_until(os_, minus_or_zero(deadline_ns, os_.now_ns()), [&] { return !is_busy(thread); });
  });
}

void ThreadRegistry::unlock_after_fork(bool in_child) {
  for_each([&](ThreadHeap& thread) {
    if (!is_closed(thread)) return;
    if (!in_child) {
      reopen(thread);
    } else if (thread.whole_at_fork) {
      make_spare(thread);
    } else {
      // Caught half way through a change, so it is never used again, and its spans stay as they
      // are.
      thread.in_use = false;
      thread.is_lost.set(true);
      thread.epochs.clear();
    }
  });
  forking_.set(false);
  lock_.unlock();
}

}  // namespace epochalloc
