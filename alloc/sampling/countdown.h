// Decides when a thread samples a block, and when it reads the clock. Both are driven by the fast
// path's one countdown, bytes_until_sample. A *stride* is the bytes or epochs between clock reads.
#pragma once

#include "alloc/base/chance.h"
#include "alloc/heap/thread_heap.h"

namespace epochalloc::records {

constexpr size_t size_range_of(size_t size) {
  return size <= kLargestSlabBlock ? 0 : (size < kMiB ? 1 : 2);
}

// Called for each slow-path allocation. True if the caller should call weigh() and read the clock.
// That includes every 64th refill, because a thread that has slowed down would otherwise take a
// long time to finish a stride that was set at full speed.
inline bool count_allocation(ThreadHeap& thread, size_t size) {
  return size_range_of(size) != 0 ||
         (thread.bytes_until_sample -= static_cast<int64_t>(size)) < 0 ||
         ++thread.sampling.refills % 64 == 0;
}

inline void look_at_next_allocation(ThreadHeap& thread) {
  thread.sampling.bytes_left[0] += std::exchange(thread.bytes_until_sample, 0);
}

// Forces the thread's next allocation onto the slow path, which takes a reading between messages.
// That way the end of the epoch itself needs no clock and no system call.
inline void count_epoch(ThreadHeap& thread) {
  if (thread.epochs_ended.get() < thread.sampling.look_at_epoch) return;
  look_at_next_allocation(thread);
}

// The sample weight of a block that count_allocation() flagged, or 0 if it is not sampled. The gaps
// are exponential and so memoryless: the current one can be replaced when `gap_bytes` changes.
inline uint64_t weigh(ThreadHeap& thread, size_t size, uint64_t gap_bytes) {
  SamplingState& state = thread.sampling;
  const size_t range = size_range_of(size);
  int64_t& left = state.bytes_left[range];
  left += range == 0 ? std::exchange(thread.bytes_until_sample, 0) : -static_cast<int64_t>(size);
  if (std::exchange(state.mean_gap_bytes[range], gap_bytes) != gap_bytes) {
    left = random_gap(state.random, gap_bytes) - static_cast<int64_t>(size);
  }
  const bool sampled = left < 0;
  if (sampled) left = random_gap(state.random, gap_bytes);
  if (range == 0) {
    thread.bytes_until_sample = std::min(left, state.stride_bytes);
    left -= thread.bytes_until_sample;
  }
  return sampled ? weight_of(size, gap_bytes) : 0;
}

// Adapts the strides so that the thread reads the clock a few times in each tick of the coarse
// clock `tick_ns`. True if the count of epochs has grown by a 20th, so that a reading is due.
inline bool adjust_strides(ThreadHeap& thread, uint64_t tick_ns) {
  constexpr int64_t kLeastStrideBytes = kKiB;
  constexpr int64_t kMostStrideBytes = 64 * kMiB;
  constexpr uint64_t kMostStrideEpochs = 256;
  constexpr uint8_t kMostLooksInTick = 16;
  constexpr uint64_t kLongestWaitNs = 16 * kMillisecondNs;
  constexpr uint64_t kEpochsDivisor = 20;

  SamplingState& state = thread.sampling;
  const uint64_t waited_ns = tick_ns - std::exchange(state.last_look_ns, tick_ns);
  if (waited_ns != 0) state.looks_in_tick = 0;
  if (waited_ns >= kLongestWaitNs) {
    state.stride_bytes = std::max(state.stride_bytes / 16, kLeastStrideBytes);
    state.stride_epochs = 1;
  } else if (++state.looks_in_tick == kMostLooksInTick) {
    state.looks_in_tick = 0;
    state.stride_bytes = std::min(2 * state.stride_bytes, kMostStrideBytes);
    state.stride_epochs = std::min(2 * state.stride_epochs, kMostStrideEpochs);
  }
  const uint64_t epochs = thread.epochs_ended.get();
  const bool due = epochs > state.read_at_epoch;
  if (due) state.read_at_epoch = epochs + (epochs - state.first_epoch) / kEpochsDivisor;
  state.look_at_epoch = std::min(epochs + state.stride_epochs, state.read_at_epoch + 1);
  return due;
}

// A forked child begins its own history, and so needs its first readings as close as its parent
// did.
inline void restart_epochs_in_child(ThreadHeap& thread) {
  SamplingState& state = thread.sampling;
  state.first_epoch = state.read_at_epoch = thread.epochs_ended.get();
  state.look_at_epoch = std::min(state.look_at_epoch, state.first_epoch + 1);
}

}  // namespace epochalloc::records
