// A mutex that needs no initialisation and calls nothing that a host could have hooked.
//
// Locks are taken in this order: background thread, recorder, sampler, thread registry, a pool's
// releaser, and then one pool's lock or one FillWatch's lock at a time.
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
    return state_.compare_exchange_strong(expected, own_id(), std::memory_order_acquire);
  }
  void lock() {
    if (!try_lock()) lock_contended();
  }
  void unlock() {
    if ((state_.exchange(kFree, std::memory_order_release) & kWaitedFor) != 0)
      futex_wake_one(state_);
  }

  // A signal handler that forks uses this to tell whether it has interrupted the lock's holder.
  bool is_held_by_caller() const {
    return (state_.load(std::memory_order_relaxed) & ~kWaitedFor) == own_id();
  }
  // In a forked child, unlocks it if the holder was another thread, which no longer exists.
  void free_from_lost_thread() {
    if (!is_held_by_caller()) state_.store(kFree);
  }

  // Rises every millisecond for as long as any thread is blocked on any lock.
  static uint64_t failed_attempts();

 private:
  // Any other state is the holder's ID, which is even, with or without this bit.
  static constexpr uint32_t kFree = 0;
  static constexpr uint32_t kWaitedFor = 1;

  static uint32_t own_id() {
    [[gnu::tls_model("initial-exec")]] static constinit thread_local uint32_t id = kFree;
    return id != kFree ? id : id = new_id();
  }
  static uint32_t new_id();
  void lock_contended();

  std::atomic<uint32_t> state_{kFree};
};

using Guard = std::lock_guard<Lock>;

// The lock of a pool that all threads share. Its holder must make no system call: that would stall
// the other threads, and a library that hooks the call may allocate.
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

  bool is_held_by_caller() const { return lock_.is_held_by_caller(); }
  uint64_t acquisitions() const { return acquisitions_.get(); }
  // How many pool locks this thread holds. Counted only when assertions are compiled in.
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
