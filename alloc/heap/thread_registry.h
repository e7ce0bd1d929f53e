// Every thread's heap, and the other side of the handshake in ThreadHeap.
#pragma once

#include "alloc/heap/small_blocks.h"

namespace epochalloc {

// Heaps are reused and never unmapped, so their list can be read without the lock. One that no
// thread has is *spare*, and to everything but acquire() it looks like that of a sleeping thread.
class ThreadRegistry {
 public:
  static constexpr size_t kHeapPages = pages_for(sizeof(ThreadHeap));

  constexpr ThreadRegistry(Os& os, PageHeap& pages, SmallBlocks& blocks)
      : os_(os), pages_(pages), blocks_(blocks) {}

  // The heap that was put back last, or a new one. Null if memory is exhausted.
  ThreadHeap* acquire();
  // Makes a heap spare, with the pages that it holds. It takes no lock.
  void put_back(ThreadHeap& thread);
  // For a thread that is exiting. It never waits, since a fork handler may be joining that thread.
  // So if another has the heap closed, the pages stay until they are collected, and this is false.
  bool retire(ThreadHeap& thread);

  // For a heap that another thread has closed.
  void wait_until_open() { const Guard wait(lock_); }

  // Takes the pages of heaps other than `own` whose threads are not in the allocator right now.
  // Returns how many heaps held any. It may have to wait for the lock, or for want of a barrier.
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
  // For a block freed by a thread that has no heap. There is one, since there is a block.
  ThreadHeap& postbox() const {
    ThreadHeap* thread = first_.load(std::memory_order_acquire);
    while (thread->is_lost.get() && thread->next != nullptr) thread = thread->next;
    return *thread;
  }

  size_t count() const { return count_.get(); }
  size_t metadata_bytes() const { return count() * kHeapPages * kPageBytes; }

  // Closes the other threads' heaps, and waits for those threads to leave them. It does not if the
  // caller has interrupted the holder of a lock that they may be waiting for.
  void lock_for_fork(const ThreadHeap* own, bool holds_pool_lock);
  void unlock_in_parent();
  // The heaps of the lost threads become spare, unless the caller has interrupted a call, which
  // may be just taking one or putting one back.
  void unlock_in_child(ThreadHeap* own, bool interrupted);

 private:
  bool synchronise(bool may_sleep);

  Os& os_;
  PageHeap& pages_;
  SmallBlocks& blocks_;
  Lock lock_;  // held for as long as any heap is closed, and to add one
  bool is_locked_for_fork_ = false;
  std::atomic<ThreadHeap*> first_{nullptr};
  // The address of the first spare, and above it a count of changes, so that a thread which was
  // overtaken cannot mistake a heap that has come back for one that never left.
  std::atomic<uint64_t> spares_{0};
  Relaxed<size_t> count_;
};

// The owner's use of its heap, on the slow path. It waits while another thread has the heap closed.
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
