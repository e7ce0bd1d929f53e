// The process's heap, its settings, and the calling thread's own heap.
#pragma once

#include <epochalloc/epochalloc.h>

#include "alloc/process/entry.h"

#pragma GCC visibility push(hidden)
namespace epochalloc::process {

extern constinit Os os;
extern constinit Heap heap;

// Read from the environment at first use, with a warning for each fault. The heap works before
// that is possible, on the defaults.
const Settings& settings();
// Null until then. Async-signal-safe.
const Settings* settings_if_read();

struct ThreadState {
  ThreadHeap* heap = nullptr;  // the fast path has it too, unless the heap is checking
  uint16_t loans = 0;          // calls for which it has borrowed a heap
  bool exiting = false;
  uint8_t frees_while_exiting = 0;
  uint8_t calls_without_heap = 0;
};
[[gnu::tls_model("initial-exec")]] extern constinit thread_local ThreadState this_thread;
// What the fast path has otherwise.
extern constinit ThreadHeap closed_heap;

inline ThreadHeap* existing_heap() { return this_thread.heap; }
// False for the first few frees of a thread that is exiting, which a fork handler may be joining.
bool may_wait_to_free();
// In a forked child, whose other threads have gone.
void forget_lost_threads();

// Marks a scope that may take a lock. Other threads leave the heap alone meanwhile, and a signal
// handler that forks can tell that it has interrupted one.
class HeapCall {
 public:
  explicit HeapCall(ThreadHeap* thread) : thread_(thread) {
    count(1);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (thread != nullptr && !thread->is_open()) [[unlikely]] {
      heap.threads().wait_until_open();
    }
  }
  HeapCall(const HeapCall&) = delete;
  HeapCall& operator=(const HeapCall&) = delete;
  ~HeapCall() {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    count(-1);
  }

  ThreadHeap* get() const { return thread_; }

 private:
  void count(int change) {
    if (thread_ != nullptr) {
      thread_->calls.add(change);
    } else {
      this_thread.calls_without_heap += change;
    }
  }

  ThreadHeap* thread_;
};

enum class Need : uint8_t { kAllocate, kFree, kEpoch };

// A call on the thread's own heap. A thread that has none borrows a spare one for the scope, so
// that many threads which allocate little share a few heaps. It keeps the heap once it has earned
// one.
class OwnHeap {
 public:
  explicit OwnHeap(Need need)
      : call_(existing_heap() != nullptr ? existing_heap() : obtain(need)) {}

  // Null if epochalloc is disabled, or memory is exhausted.
  ThreadHeap* get() const { return call_.get(); }

 private:
  struct Loan {
    Loan() = default;
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;
    ~Loan() {
      if (thread != nullptr) [[unlikely]] {
        repay();
      }
    }
    void repay() const;

    ThreadHeap* thread = nullptr;
  };

  ThreadHeap* obtain(Need need);

  Loan loan_;  // outlives the call
  HeapCall call_;
};

}  // namespace epochalloc::process
#pragma GCC visibility pop
