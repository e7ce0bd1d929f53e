// The set of live sampled blocks. Their pages are tagged, so that a free there checks this table.
#pragma once

#include "alloc/format/snapshot.h"
#include "alloc/pages/page_map.h"

namespace epochalloc::records {

// All zeros when new. The caller serialises everything but contains() and least_weight_bytes().
class SampleTable {
 public:
  // Reads one cache line. Reliable for a block that the caller holds.
  bool contains(Address block) const {
    bool found = false;
    for (const Entry& entry : buckets_[bucket_of(block)]) {
      found |= entry.load(std::memory_order_acquire) >> kIndexBits == block;
    }
    return found;
  }

  // When the table is full, low-weight samples are dropped at random and the surviving ones gain
  // weight, which keeps totals unbiased. `epoch_key` identifies the sample for relabel().
  void add(Snapshot& snapshot, PageMap& map, Address block, Sample sample, uint32_t epoch_key);
  // Must be called before the block is freed or resized. Ignores a block that is not sampled.
  void remove(Snapshot& snapshot, PageMap& map, Address block);
  const Sample* sample_of(const Snapshot& snapshot, Address block);
  Address block_at(size_t index) const { return blocks_[index]; }
  void relabel(Snapshot& snapshot, uint32_t epoch_key, TextId label) const;

  // There is no point in taking samples lighter than this.
  uint64_t least_weight_bytes() const { return least_weight_bytes_.get(); }

 private:
  using Entry = std::atomic<uint64_t>;  // block << kIndexBits | index in Snapshot::samples, or 0

  static constexpr unsigned kIndexBits = 16;
  static constexpr unsigned kBucketBits = 9;

  // The samples of one page share a bucket.
  static size_t bucket_of(Address block) {
    return block / kPageBytes * 0x9e3779b97f4a7c15 >> (64 - kBucketBits);
  }
  Entry* find(Address block, Address wanted);
  void thin(Snapshot& snapshot, PageMap& map);
  bool survives(Sample& sample);

  alignas(kCacheLineBytes) Entry buckets_[size_t{1} << kBucketBits][8] = {};
  Address blocks_[kMostSamples] = {};
  uint32_t epoch_keys_[kMostSamples] = {};
  Relaxed<uint64_t> least_weight_bytes_;  // a hint, which threads read without the lock
  uint64_t random_ = 0;
};

}  // namespace epochalloc::records
