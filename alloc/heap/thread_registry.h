// The list of all thread heaps. It closes and flushes them by the protocol described at ThreadHeap.
#pragma once

#include "alloc/heap/small_blocks.h"

namespace epochalloc {

// Heaps are reused and never unmapped, so their list can be read without the lock. A heap that no
// thread has is *spare*. Except in acquire(), it is treated like the heap of an idle thread.
class ThreadRegistry {
 public:
  static constexpr size_t kHeapPages = pages_for(sizeof(ThreadHeap));

  constexpr ThreadRegistry(Os& os, PageHeap& pages, SmallBlocks& blocks)
      : os_(os), pages_(pages), blocks_(blocks) {}

  // The heap that was put back last, or a new one. Null if memory is exhausted.
  ThreadHeap* acquire();
  // Makes a heap spare, with the pages that it holds. It takes no lock.
  void put_back(ThreadHeap& thread);
  // Flushes an exiting thread's heap and makes it spare. It never waits, because a fork handler may
  // be joining this thread. So if another thread has the heap closed, this returns false and leaves
  // the pages for a later collect().
  bool retire(ThreadHeap& thread);

  void wait_until_open() { const Guard wait(lock_); }

  // Takes the pages of heaps other than `own` whose threads are not in the allocator right now.
  // Returns how many held pages. With `may_wait` it blocks for the lock, and if membarrier fails.
  size_t collect(const ThreadHeap* own, bool may_wait = true);

  template <class Visit>
  void for_each(Visit visit) const {
    for (ThreadHeap* thread = first_.load(std::memory_order_acquire); thread != nullptr;
         thread = thread->next)
      visit(*thread);
  }
  uint64_t epochs_ended() const {
    uint64_t sum = 0;
    for_each([&](const ThreadHeap& thread) { sum += thread.epochs_ended.get(); });
    return sum;
  }
  // A heap whose inbox takes the frees of threads that have none. One exists if any block does.
  ThreadHeap& postbox() const {
    ThreadHeap* thread = first_.load(std::memory_order_acquire);
    while (thread->is_lost.get() && thread->next != nullptr) thread = thread->next;
    return *thread;
  }

  size_t count() const { return count_.get(); }
  size_t metadata_bytes() const { return count() * kHeapPages * kPageBytes; }

  // Closes the other threads' heaps, and waits for those threads to leave them. It does nothing if
  // the caller is a signal handler that interrupted the holder of a lock that they may need.
  void lock_for_fork(const ThreadHeap* own, bool holds_pool_lock);
  void unlock_in_parent();
  // Makes the heaps of the parent's other threads spare. It skips that if a signal handler forked
  // in the middle of a heap call, because that call may be changing the list of spares.
  void unlock_in_child(ThreadHeap* own, bool interrupted);

 private:
  bool synchronise(bool may_sleep);

  Os& os_;
  PageHeap& pages_;
  SmallBlocks& blocks_;
  Lock lock_;  // held for as long as any heap is closed, and to add one
  bool is_locked_for_fork_ = false;
  std::atomic<ThreadHeap*> first_{nullptr};
  // A lock-free stack of spare heaps: the top's page number, and above it a counter against ABA.
  std::atomic<uint64_t> spares_{0};
  Relaxed<size_t> count_;
};

// A scope in which the owner uses its heap on a slow path. It first waits until the heap is open.
class HeapVisit {
 public:
  HeapVisit(ThreadRegistry& registry, ThreadHeap& thread) : thread_(thread) {
    while (!thread.enter().is_open()) [[unlikely]] {
        thread.leave();
        registry.wait_until_open();
      }
  }
  HeapVisit(const HeapVisit&) = delete;
  HeapVisit& operator=(const HeapVisit&) = delete;
  ~HeapVisit() { thread_.leave(); }

 private:
  ThreadHeap& thread_;
};

}  // namespace epochalloc
