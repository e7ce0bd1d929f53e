#pragma once

#include <cstddef>
#include <cstdint>

namespace epochalloc {

// Small blocks, runs and very long runs are sampled apart, so that churn in one range of sizes does
// not thin the samples of another.
inline constexpr size_t kSizeRanges = 3;

// One thread's part in sampling/, which the heap only keeps for it. All zeros when new.
struct SamplingState {
  // For small blocks, ThreadHeap::bytes_until_sample holds a part of the first of these.
  int64_t bytes_left[kSizeRanges] = {};
  uint64_t mean_gap_bytes[kSizeRanges] = {};
  uint64_t random = 0;
  uint64_t last_sampled_epoch = 0;  // an OpenEpochs serial number

  // The thread looks at the clock after this many bytes or epochs, a few times in each of its
  // ticks.
  int64_t stride_bytes = 0;
  uint64_t stride_epochs = 0;
  uint64_t look_at_epoch = 0;
  uint64_t read_at_epoch = 0;
  uint64_t first_epoch = 0;  // those before it were ended by the parent of a fork
  uint64_t last_look_ns = 0;
  uint8_t looks_in_tick = 0;
  uint8_t refills = 0;

  bool busy = false;  // what diagnosis itself allocates, through a host's hooks, is not sampled
  bool collecting = false;  // what it frees is cyclic garbage
};

}  // namespace epochalloc
