#pragma once

#include <algorithm>
#include <cstdint>

#include "alloc/base/relaxed.h"

#pragma GCC visibility push(hidden)
namespace epochalloc::process {

// Rings each time that live memory has risen by a step from its lowest. Threads that race may ring
// it twice, or late.
class GrowthAlarm {
 public:
  // It is called inside malloc, on any thread, with that lowest figure.
  using Bell = void (*)(uint64_t low_bytes);

  void set(Bell bell, int64_t step_bytes, int64_t live_bytes) {
    step_bytes_.set(step_bytes);
    low_bytes_.set(live_bytes);
    bell_.store(bell, std::memory_order_release);
  }

  void look(int64_t live_bytes) {
    const Bell bell = bell_.load(std::memory_order_acquire);
    if (bell == nullptr) return;
    const int64_t growth_bytes = live_bytes - low_bytes_.get();
    if (growth_bytes >= 0 && growth_bytes < step_bytes_.get()) return;
    low_bytes_.set(live_bytes);
    if (growth_bytes > 0)
      bell(static_cast<uint64_t>(std::max<int64_t>(live_bytes - growth_bytes, 0)));
  }

 private:
  std::atomic<Bell> bell_{nullptr};
  Relaxed<int64_t> step_bytes_;
  Relaxed<int64_t> low_bytes_;
};

inline constinit GrowthAlarm growth_alarm;

}  // namespace epochalloc::process
#pragma GCC visibility pop
