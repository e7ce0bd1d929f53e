// Notices live memory that climbs and falls again and again. With no epochs to prompt them, the
// history's readings are too far apart to show a climb that takes only a second or two.
#pragma once

#include "alloc/format/snapshot.h"

namespace epochalloc::records {

// All zeros when new; the caller serialises it.
class ToothWatch {
 public:
  static constexpr uint64_t kPeriodNs = 16 * kMillisecondNs;

  void follow(Teeth& teeth, uint64_t live_bytes, uint64_t now_ns) {
    if (live_bytes > high_.bytes) {
      high_ = {live_bytes, now_ns};
      if (++rises_ == 1) low_.ns = now_ns;
    }
    const uint64_t height = high_.bytes - low_.bytes;
    if (live_bytes >= low_.bytes + height / 2 && low_.bytes != 0) return;
    const uint64_t climb_ns = high_.ns - low_.ns;
    if (rises_ >= kFewestRises && 4 * (now_ns - high_.ns) <= climb_ns) {
      // Large messages climb and fall too, but seldom by the same amount each time.
      const bool is_alike = 4 * height > 3 * teeth.bytes && 4 * teeth.bytes > 3 * height;
      teeth = {is_alike ? teeth.count + 1 : 1, height, climb_ns, now_ns};
    }
    low_ = high_ = {live_bytes, now_ns};
    rises_ = 0;
  }

 private:
  static constexpr uint32_t kFewestRises = 16;

  struct Level {
    uint64_t bytes = 0;
    uint64_t ns = 0;
  } low_, high_;
  uint32_t rises_ = 0;
};

}  // namespace epochalloc::records
