// Keeps the samples and stacks of a snapshot, for all threads.
#pragma once

#include <pthread.h>

#include <bit>
#include <optional>

#include "alloc/base/fixed_text.h"
#include "alloc/base/lock.h"
#include "alloc/heap/sampling_state.h"
#include "alloc/sampling/pace.h"
#include "alloc/sampling/sample_table.h"
#include "alloc/sampling/stack_table.h"

namespace epochalloc::records {

// Its lock comes before all of the heap's, and is never held over a system call or an unwinding.
// All zeros when new.
class Sampler {
 public:
  uint64_t gap_bytes(size_t size_range) const {
    if (const uint64_t bytes = focused_gap_bytes_.get()) return bytes;
    // It is rounded, because each change makes every thread choose a new random gap.
    return std::max(paces_[size_range].gap_bytes(), std::bit_floor(samples_.least_weight_bytes()));
  }
  bool has_sampled() const { return has_sampled_.get(); }
  // When the latest sample was taken.
  uint64_t latest_ns() const { return latest_ns_.get(); }
  // For a leak test: samples at this gap, whatever it costs, and has walks ignore earlier samples.
  // Zeros end that.
  void focus(uint64_t gap_bytes, uint64_t now_ns) {
    focused_gap_bytes_.set(gap_bytes);
    focused_since_ns_.set(now_ns);
  }
  uint64_t focused_since_ns() const { return focused_since_ns_.get(); }
  bool contains(const void* block) const { return samples_.contains(address_of(block)); }

  // The sample's stack and label are filled in here.
  void add(PageMap& map, const void* block, Sample sample, const CallStack& stack,
           std::string_view label, uint32_t epoch_key);
  void remove(PageMap& map, const void* block, bool was_garbage = false);
  void relabel(uint32_t epoch_key, std::string_view label);
  void pass_time(uint64_t now_ns);
  void mark(uint64_t now_ns);
  void copy_to(Snapshot& copy);
  // Samples move as others are removed, so a caller that goes through them may miss a few.
  std::optional<std::pair<Address, Sample>> sample_at(size_t index);
  void set_copied(size_t index, Address block, uint8_t eighths);
  // Only the samples and their stacks, with the address of each sample.
  void copy_samples(Snapshot& copy, std::span<Address, kMostSamples> blocks);
  // Keeps the sites of a message that is its label's worst so far. The lightest of all make way.
  void keep_peak_sites(const OpenMessage& message, std::string_view label);
  void move_peak_sites(uint8_t from_label, uint8_t to_label);
  // A clause for a log line, such as "; 1.0 MiB is from app.py:7". Empty if there are no samples.
  FixedText<400> describe_heaviest(const OpenMessage& message, std::string_view label);
  void keep_walk(const Walk& walk);
  void keep_walk_obstacle(WalkObstacle obstacle);

  // All but its samples, stacks, texts, marks and walk is the Recorder's to write.
  Snapshot& snapshot() { return snapshot_; }

  void lock_for_fork();
  void unlock_after_fork();

 private:
  class Hold {
   public:
    explicit Hold(Sampler& sampler);
    Hold(const Hold&) = delete;
    Hold& operator=(const Hold&) = delete;
    ~Hold();

   private:
    Lock* lock_;
  };

  SampleTable samples_;
  Lock lock_;  // guards changes to the tables and paces, and to the snapshot's part of them
  Relaxed<pthread_t> forking_thread_;  // holds the lock for fork, and so must not take it again
  Relaxed<bool> has_sampled_;          // read without the lock, for the ledger
  Relaxed<uint64_t> latest_ns_;
  Relaxed<uint64_t> focused_gap_bytes_;
  Relaxed<uint64_t> focused_since_ns_;
  Pace paces_[kSizeRanges];
  StackTable stacks_;
  Snapshot snapshot_ = {};
};

}  // namespace epochalloc::records
