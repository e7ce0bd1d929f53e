// From a snapshot to a verdict. It is a pure function, so a process and its readers agree.
#pragma once

#include <epochalloc/epochalloc.h>

#include "alloc/profile/libraries.h"
#include "alloc/profile/sites.h"

namespace epochalloc::profile {

// Reference cycles that keep holding much.
struct Cycles {
  uint64_t collected_bytes;
  uint64_t collections;
  std::optional<Site> site;
};

struct Finding {
  epochalloc_verdict verdict = EPOCHALLOC_VERDICT_UNKNOWN;
  Trend trend;  // of the figure that the verdict is about; for steady, of live memory
  Sites sites;
  std::optional<Cycles> cycles = std::nullopt;  // whatever the verdict
  std::optional<Tooth> tooth = std::nullopt;
  const Library* library = nullptr;  // that keeps what the first site allocates

  double bytes_per_message() const { return rate(static_cast<double>(trend.epochs)); }
  double bytes_per_minute() const { return rate(static_cast<double>(trend.duration_ns) / 60e9); }

 private:
  double rate(double per) const {
    return per > 0 ? static_cast<double>(trend.growth_bytes) / per : 0;
  }
};

// `silent_ns` is how long the process has lived since the snapshot was taken.
Finding judge(const Snapshot& snapshot, uint64_t silent_ns);

int64_t peak_live_bytes(const Snapshot& snapshot);

}  // namespace epochalloc::profile
