// The system's clocks. Code whose time a test must control uses Os::now_ns() instead.
#pragma once

#include <ctime>

#include "alloc/base/layout.h"

namespace epochalloc {

inline uint64_t clock_ns(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return static_cast<uint64_t>(now.tv_sec) * kSecondNs + static_cast<uint64_t>(now.tv_nsec);
}

inline uint64_t precise_now_ns() { return clock_ns(CLOCK_MONOTONIC); }

// Some milliseconds behind Os::now_ns(), at a quarter of the cost.
inline uint64_t coarse_now_ns() { return clock_ns(CLOCK_MONOTONIC_COARSE); }

inline uint64_t unix_now_ns() { return clock_ns(CLOCK_REALTIME); }

}  // namespace epochalloc
