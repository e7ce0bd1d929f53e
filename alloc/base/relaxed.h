// Atomics with relaxed ordering: any thread may read them, but they synchronise no other data.
#pragma once

#include <atomic>

// Marks a function whose unsynchronised access is harmless, for a reason given at its use.
#if defined(__SANITIZE_THREAD__)
#define EPOCHALLOC_BENIGN_RACE __attribute__((no_sanitize("thread"), noinline))
#elif defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define EPOCHALLOC_BENIGN_RACE __attribute__((no_sanitize("thread"), noinline))
#endif
#endif
#ifndef EPOCHALLOC_BENIGN_RACE
#define EPOCHALLOC_BENIGN_RACE
#endif

namespace epochalloc {

template <class T>
class Relaxed {
 public:
  constexpr Relaxed() = default;
  constexpr explicit Relaxed(T value) : value_(value) {}

  T get() const { return value_.load(std::memory_order_relaxed); }
  void set(T value) { value_.store(value, std::memory_order_relaxed); }

  // For a value with one writer at a time: a plain load and store.
  void add(T amount) { set(get() + amount); }
  void subtract(T amount) { set(get() - amount); }

  // For a value with many writers. Returns the sum.
  T add_shared(T amount) { return value_.fetch_add(amount, std::memory_order_relaxed) + amount; }

  T exchange(T value) { return value_.exchange(value, std::memory_order_relaxed); }
  void replace(T expected, T value) {
    value_.compare_exchange_strong(expected, value, std::memory_order_relaxed);
  }

  void raise_to(T value) {
    T seen = get();
    while (seen < value && !value_.compare_exchange_weak(seen, value, std::memory_order_relaxed)) {
    }
  }

 private:
  std::atomic<T> value_{};
};

// Reads a counter that its owner writes with plain stores, where a stale value will do.
template <class T>
EPOCHALLOC_BENIGN_RACE T peek(const T& value) {
  return *static_cast<const volatile T*>(&value);
}

}  // namespace epochalloc
