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
  uint64_t last_look_ns = 0;
  uint8_t looks_in_tick = 0;
  uint8_t refills = 0;

  bool busy = false;  // what diagnosis itself allocates, through a host's hooks, is not sampled
  bool collecting = false;  // what it frees is cyclic garbage
};

// Likewise its part in the meter.
struct MeteringState {
  int64_t metered_bytes = 0;  // the thread's live bytes at the meter's last look
  size_t refused_tensor_bytes = 0;
  uint32_t message = 0;         // the one that was running then
  bool is_overdue = false;      // its message is over the limit, and could not yet be interrupted
  bool is_interrupted = false;  // an error may be waiting for the interpreter to raise it
};

}  // namespace epochalloc
