// UCX hooks madvise, and by default queues every call without bound. This notices that it has been
// loaded, and warns once.
//
// It may run inside malloc, so it cannot ask the loader: the loader's lock may be held by a thread
// that waits for ours. It reads /proc/self/maps instead, and only after madvise has changed.
#pragma once

#include <algorithm>
#include <string_view>

#include "alloc/base/layout.h"
#include "alloc/base/relaxed.h"

namespace epochalloc {

// Each release costs UCX memory for good, so fewer releases would only slow its growth. Instead,
// what is never released doubles as the calls add up, until it holds the whole working set and the
// calls stop. One call in ten seconds is forgiven, which is about a megabyte a day.
constexpr uint64_t never_released_bytes(uint64_t calls, uint64_t elapsed_ns) {
  constexpr uint64_t kCallsPerDoubling = 512;
  constexpr uint64_t kMostDoublings = 20;
  const uint64_t excess = minus_or_zero(calls, elapsed_ns / (10 * kSecondNs));
  const uint64_t doublings = std::min(excess / kCallsPerDoubling, kMostDoublings);
  return (16 * kMiB) << doublings;
}

// Whether a line of /proc/self/maps is of UCX's hook library, under its own name or a wheel's.
bool maps_ucx_hooks(std::string_view line);

// For one thread at a time, but for is_due() and is_unbounded(). `calls` is the count of the heap's
// releases so far.
class UcxWatch {
 public:
  bool is_due(uint64_t calls) const;
  // False, with nothing done, if it would have to read the maps and may not.
  bool look(uint64_t calls, uint64_t now_ns, bool may_scan);
  void after_fork_in_child();

  // Whether releases feed a queue that nothing drains.
  bool is_unbounded() const { return unbounded_.get(); }
  // While it is: how much of the cache is not to be released at all.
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
