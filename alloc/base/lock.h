// A mutex that needs no initialisation and calls nothing that a host could have hooked.
//
// Locks are taken in this order: background thread, recorder, sampler, thread registry, retention,
// and then one pool's lock at a time.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

#include "alloc/base/check.h"
#include "alloc/base/relaxed.h"

namespace epochalloc {

// Sleeps while `word` equals `expected`, for at most `timeout_ns`. False if that time ran out.
bool futex_wait(std::atomic<uint32_t>& word, uint32_t expected, uint64_t timeout_ns);
void futex_wake_one(std::atomic<uint32_t>& word);

class Lock {
 public:
  bool try_lock() {
    uint32_t expected = kFree;
    return state_.compare_exchange_strong(expected, kHeld, std::memory_order_acquire);
  }
  void lock() {
    if (!try_lock()) lock_contended();
  }
  void unlock() {
    if (state_.exchange(kFree, std::memory_order_release) == kWaitedFor) futex_wake_one(state_);
  }

  // Rises every millisecond for as long as any thread is blocked on any lock.
  static uint64_t failed_attempts();

 private:
  enum : uint32_t { kFree, kHeld, kWaitedFor };

  void lock_contended();

  std::atomic<uint32_t> state_{kFree};
};

using Guard = std::lock_guard<Lock>;

// The lock of a pool that all threads draw on. Its holder makes no system call: that would stall
// the others, and a library that hooks the call may allocate.
class PoolLock {
 public:
  void lock() {
    lock_.lock();
    acquisitions_.add(1);
    if constexpr (kAssertions) ++held_count();
  }
  void unlock() {
    if constexpr (kAssertions) --held_count();
    lock_.unlock();
  }

  uint64_t acquisitions() const { return acquisitions_.get(); }
  // By this thread. Counted only under assertions.
  static int& held_count() {
    [[gnu::tls_model("initial-exec")]] static constinit thread_local int count = 0;
    return count;
  }

 private:
  Lock lock_;
  Relaxed<uint64_t> acquisitions_;
};

using PoolGuard = std::lock_guard<PoolLock>;

}  // namespace epochalloc
