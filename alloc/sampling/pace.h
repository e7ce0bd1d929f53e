// The mean gap between samples of one range of sizes. It widens as allocation speeds up, so that
// sampling costs a bounded share of the time, whatever the program does.
#pragma once

#include <algorithm>

#include "alloc/base/layout.h"
#include "alloc/base/relaxed.h"

namespace epochalloc::records {

// All zeros when new. The caller serialises everything but gap_bytes().
class Pace {
 public:
  // A narrower gap would tag so many pages that ordinary frees would slow down.
  static constexpr uint64_t kLeastGapBytes = 256 * kKiB;
  static constexpr uint64_t kNsPerUnit = 2 * kMillisecondNs;

  uint64_t gap_bytes() const { return std::max(gap_bytes_.get(), kLeastGapBytes); }

  // A sample costs one or a few units. Calling this with 0 lets the gap narrow as time passes.
  void charge(uint64_t units, uint64_t now_ns) {
    units_ += units;
    const uint64_t elapsed_ns = minus_or_zero(now_ns, window_start_ns_) + 1;
    if (units_ < kWindowUnits && elapsed_ns < 2 * kWindowUnits * kNsPerUnit) return;
    const double excess =
        static_cast<double>((units_ + 1) * kNsPerUnit) / static_cast<double>(elapsed_ns);
    const double wanted = static_cast<double>(gap_bytes()) * std::min(excess, kFastestWidening);
    gap_bytes_.set(static_cast<uint64_t>(std::min(wanted, kMostGapBytes)));
    units_ = 0;
    window_start_ns_ = now_ns;
  }

 private:
  static constexpr uint64_t kWindowUnits = 48;
  // Limits each step, or a short burst would widen the gap so far that later blocks go unsampled.
  static constexpr double kFastestWidening = 3;
  static constexpr double kMostGapBytes = 64.0 * kGiB;

  Relaxed<uint64_t> gap_bytes_;
  uint64_t units_ = 0;
  uint64_t window_start_ns_ = 0;
};

}  // namespace epochalloc::records
