#include "alloc/heap/thread_registry.h"

#include <new>

#include "alloc/base/wait.h"

namespace epochalloc {
namespace {

// The fallback for membarrier: within this time every running thread takes a timer interrupt.
constexpr uint64_t kBarrierBySleepingNs = 10 * kMillisecondNs;
// A thread stays in its heap for microseconds, unless a signal handler has stopped it there.
constexpr uint64_t kLongestForkWaitNs = kSecondNs;

// `spares_` holds a heap's page number in its low bits, which leaves 28 bits for the ABA counter.
constexpr unsigned kSpareBits = 36;
static_assert(kPageBytes << kSpareBits >= uint64_t{1} << kAddressBits);

ThreadHeap* first_spare(uint64_t spares) {
  return pointer_to<ThreadHeap>((spares & low_bits(kSpareBits)) * kPageBytes);
}
uint64_t with_first_spare(uint64_t spares, const ThreadHeap* first) {
  return (spares | low_bits(kSpareBits)) + 1 + address_of(first) / kPageBytes;
}

bool is_closed(const ThreadHeap& thread) { return !thread.is_open() && !thread.is_lost.get(); }
bool is_busy(const ThreadHeap& thread) { return thread.busy.load(std::memory_order_acquire) != 0; }

void close(ThreadHeap& thread) {
  thread.size_limit.store(0, std::memory_order_relaxed);
  thread.identity.store(0, std::memory_order_relaxed);
}

void open(ThreadHeap& thread) {
  thread.identity.store(address_of(&thread), std::memory_order_release);
  thread.size_limit.store(kLargestSlabBlock + 1, std::memory_order_release);
}

ThreadHeap* make_heap(Address memory) {
  auto* thread = new (pointer_to(memory)) ThreadHeap;
  for (size_t index = 0; index < kBinCount; ++index) {
    thread->bins[index].drop_slab();
    thread->bins[index].bytes = class_of_bin(index).bytes;
  }
  open(*thread);
  return thread;
}

}  // namespace

ThreadHeap* ThreadRegistry::acquire() {
  for (uint64_t seen = spares_.load(); ThreadHeap* spare = first_spare(seen);) {
    if (spares_.compare_exchange_weak(seen, with_first_spare(seen, spare->next_spare.get())) &&
        !spare->is_lost.get()) {
      return spare;
    }
  }
  const Address memory = pages_.pool(kSmallPool).take({.pages = kHeapPages}).start;
  if (memory == 0) return nullptr;
  ThreadHeap* thread = make_heap(memory);
  const Guard guard(lock_);
  thread->next = first_.load(std::memory_order_relaxed);
  first_.store(thread, std::memory_order_release);
  count_.add(1);
  return thread;
}

void ThreadRegistry::put_back(ThreadHeap& thread) {
  uint64_t seen = spares_.load();
  do {
    thread.next_spare.set(first_spare(seen));
  } while (!spares_.compare_exchange_weak(seen, with_first_spare(seen, &thread)));
}

bool ThreadRegistry::retire(ThreadHeap& thread) {
  const bool is_open = thread.enter().is_open();
  if (is_open) blocks_.flush(thread);
  thread.leave();
  thread.epochs.clear();
  put_back(thread);
  return is_open;
}

bool ThreadRegistry::synchronise(bool may_sleep) {
  if (os_.barrier_all_threads()) return true;
  if (may_sleep) os_.sleep_ns(kBarrierBySleepingNs);
  return may_sleep;
}

size_t ThreadRegistry::collect(const ThreadHeap* own, bool may_wait) {
  if (may_wait) lock_.lock();
  if (!may_wait && !lock_.try_lock()) return 0;
  const Guard guard(lock_, std::adopt_lock);
  size_t holders = 0;
  for_each([&](ThreadHeap& thread) {
    if (&thread == own || thread.is_lost.get()) return;
    if (!thread.holds_pages.get() && thread.inbox.empty()) return;
    ++holders;
    close(thread);
  });
  if (holders == 0) return 0;
  const bool synchronised = synchronise(may_wait);
  for_each([&](ThreadHeap& thread) {
    if (!is_closed(thread)) return;
    // Skip a thread on a slow path: a signal handler may have stopped it holding a pool's lock.
    if (synchronised && !is_busy(thread) && thread.calls.get() == 0) blocks_.flush(thread);
    open(thread);
  });
  return holders;
}

void ThreadRegistry::lock_for_fork(const ThreadHeap* own, bool holds_pool_lock) {
  is_locked_for_fork_ = !holds_pool_lock && !lock_.is_held_by_caller();
  if (!is_locked_for_fork_) return;
  lock_.lock();
  if (count() == (own != nullptr ? 1 : 0)) return;
  for_each([&](ThreadHeap& thread) {
    if (&thread != own && !thread.is_lost.get()) close(thread);
  });
  synchronise(true);
  const uint64_t deadline_ns = os_.now_ns() + kLongestForkWaitNs;
  for_each([&](ThreadHeap& thread) {
    if (!is_closed(thread)) return;
    thread.whole_at_fork =
        wait_until(os_, minus_or_zero(deadline_ns, os_.now_ns()), [&] { return !is_busy(thread); });
  });
}

void ThreadRegistry::unlock_in_parent() {
  if (!is_locked_for_fork_) return;
  for_each([](ThreadHeap& thread) {
    if (is_closed(thread)) open(thread);
  });
  lock_.unlock();
}

void ThreadRegistry::unlock_in_child(ThreadHeap* own, bool interrupted) {
  if (!interrupted) spares_.store(0);
  for_each([&](ThreadHeap& thread) {
    if (&thread == own) return open(thread);
    thread.epochs.clear();
    // A heap that may have been in mid-update at the fork is abandoned, along with its slabs.
    if (!is_locked_for_fork_ || !thread.whole_at_fork) thread.is_lost.set(true);
    if (thread.is_lost.get()) return;
    thread.calls.set(0);
    thread.leave();
    open(thread);
    if (!interrupted) retire(thread);
  });
  is_locked_for_fork_ ? lock_.unlock() : lock_.free_from_lost_thread();
}

}  // namespace epochalloc
