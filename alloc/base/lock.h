// A mutex that needs no initialisation and calls nothing that a host could have hooked.
//
// Locks are taken in this order: idle thread, recorder, sampler, cache registry, arenas by index,
// page pools. No thread maps, unmaps or advises memory while it holds one of the last three,
// because a library that hooks those calls may allocate.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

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

 private:
  enum : uint32_t { kFree, kHeld, kWaitedFor };

  void lock_contended();

  std::atomic<uint32_t> state_{kFree};
};

using Guard = std::lock_guard<Lock>;

}  // namespace epochalloc
