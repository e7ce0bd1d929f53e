#pragma once

#include "alloc/base/layout.h"

namespace epochalloc {

inline constexpr uint64_t kPollNs = 20'000;

// Polls until done() is true, or returns false after `longest_ns`. Every wait has a timeout,
// because the awaited thread may be stuck in one of the program's hooks or signal handlers.
template <class Clock, class Done>
bool wait_until(Clock& clock, uint64_t longest_ns, Done done) {
  if (done()) return true;
  const uint64_t deadline_ns = clock.now_ns() + longest_ns;
  while (clock.now_ns() < deadline_ns) {
    clock.sleep_ns(kPollNs);
    if (done()) return true;
  }
  return false;
}

}  // namespace epochalloc
