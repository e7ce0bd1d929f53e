// UCX hooks madvise, and by default records every call in a queue that grows without bound.
// UcxWatch detects that and warns once. It may run inside malloc, so it cannot ask the dynamic
// loader, whose lock may be held by a thread that is waiting for ours. It reads /proc/self/maps
// instead, and only after madvise has been patched.
#pragma once

#include <algorithm>
#include <string_view>

#include "alloc/base/layout.h"
#include "alloc/base/relaxed.h"

namespace epochalloc {

// The cache's floor under UCX. Each release leaks memory in UCX, so releasing less often would only
// slow the leak. Instead, the floor doubles as the calls add up, until it covers the working set
// and the calls stop. One call per ten seconds is not counted, as it leaks only about 1 MB a day.
constexpr uint64_t never_released_bytes(uint64_t calls, uint64_t elapsed_ns) {
  constexpr uint64_t kCallsPerDoubling = 512;
  constexpr uint64_t kMostDoublings = 20;
  const uint64_t excess = minus_or_zero(calls, elapsed_ns / (10 * kSecondNs));
  const uint64_t doublings = std::min(excess / kCallsPerDoubling, kMostDoublings);
  return (16 * kMiB) << doublings;
}

// Whether a line of /proc/self/maps is of UCX's hook library, under its own name or a wheel's.
bool maps_ucx_hooks(std::string_view line);

// Only is_due() and is_unbounded() are thread-safe. `calls` counts the heap's releases so far.
class UcxWatch {
 public:
  bool is_due(uint64_t calls) const;
  // Checks for UCX and updates the floor. False if it must read the maps and `may_scan` is off.
  bool look(uint64_t calls, uint64_t now_ns, bool may_scan);
  void after_fork_in_child();

  // Whether each release adds to a queue in UCX that is never drained.
  bool is_unbounded() const { return unbounded_.get(); }
  // How much of the cache must never be released. It is 0 unless is_unbounded().
  uint64_t floor_bytes() const { return floor_bytes_; }

 private:
  bool queue_grows(uint64_t madvise_mark);

  Relaxed<uint64_t> calls_seen_;
  uint64_t examined_mark_ = 0;   // of madvise, when the maps were last read
  uint64_t inherited_mark_ = 0;  // of madvise, when this process was forked
  bool loaded_ = false;

  Relaxed<bool> unbounded_;
  uint64_t first_call_ = 0;
  uint64_t first_ns_ = 0;
  uint64_t floor_bytes_ = 0;
  char line_[1024] = {};
};

}  // namespace epochalloc
