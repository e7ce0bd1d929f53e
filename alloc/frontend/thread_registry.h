// Every thread's heap, and the other side of the handshake in ThreadHeap.
#pragma once

#include "alloc/frontend/small_blocks.h"

namespace epochalloc {

// Heaps are reused and never unmapped, so their list can be read without the lock.
class ThreadRegistry {
 public:
  static constexpr size_t kHeapPages = pages_for(sizeof(ThreadHeap));

  constexpr ThreadRegistry(Os& os, PageHeap& pages, SmallBlocks& blocks)
      : os_(os), pages_(pages), blocks_(blocks) {}

  // Null if memory is exhausted.
  ThreadHeap* acquire();
  void retire(ThreadHeap& thread);
  // For a thread that is exiting, which a fork handler that runs after ours may be waiting to join.
  // So during a fork it leaves the heap for the forking thread to retire, and returns false.
  bool retire_unless_forking(ThreadHeap& thread);

  // For a heap that another thread has closed.
  void wait_until_open() { const Guard wait(lock_); }

  enum class Which : uint8_t {
    kAll,
    kAllIfQuick,  // not where the kernel offers no barrier, and it would take a short sleep
    // Those that have had no refill since the last time; they keep their current spans. Where
    // threads own much between them, each that owns much gives up all of it, asleep or not.
    kSleepers,
  };
  // Takes the pages of heaps other than `own` whose threads are not in the allocator right now.
  // For kSleepers, it returns how many threads are at work.
  size_t collect(const ThreadHeap* own, Which which);

  template <class Visit>
  void for_each(Visit visit) const {
    for (ThreadHeap* thread = first_.load(std::memory_order_acquire); thread != nullptr;
         thread = thread->next)
      visit(*thread);
  }
  template <class Figure>
  uint64_t total(Relaxed<Figure> ThreadHeap::*figure) const {
    uint64_t sum = 0;
    for_each([&](const ThreadHeap& thread) { sum += (thread.*figure).get(); });
    return sum;
  }
  // For a block freed by a thread that has no heap. There is one, since there is a block.
  ThreadHeap& postbox() const {
    ThreadHeap* thread = first_.load(std::memory_order_acquire);
    while (thread->is_lost.get() && thread->next != nullptr) thread = thread->next;
    return *thread;
  }

  size_t metadata_bytes() const { return count_.get() * kHeapPages * kPageBytes; }

  // Closes the other threads' heaps, and waits for those threads to leave them.
  void lock_for_fork(const ThreadHeap* own);
  // In a child, what the lost threads' heaps held is handed over.
  void unlock_after_fork(bool in_child);

 private:
  bool is_crowded() const;
  bool synchronise(bool may_sleep);
  void reopen(ThreadHeap& thread);
  void make_spare(ThreadHeap& thread);

  Os& os_;
  PageHeap& pages_;
  SmallBlocks& blocks_;
  Lock lock_;              // held for as long as any heap in use is closed; guards the spares
  Relaxed<bool> forking_;  // `lock_` is held until after a fork
  std::atomic<ThreadHeap*> first_{nullptr};
  ThreadHeap* spares_ = nullptr;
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
