#include "alloc/sampling/sample_table.h"

#include "alloc/base/chance.h"

namespace epochalloc::records {

// Finds the entry for `wanted` in the bucket of `block`. Pass 0 to find an empty entry.
SampleTable::Entry* SampleTable::find(Address block, Address wanted) {
  for (Entry& entry : buckets_[bucket_of(block)]) {
    if (entry.load(std::memory_order_relaxed) >> kIndexBits == wanted) return &entry;
  }
  return nullptr;
}

void SampleTable::add(Snapshot& snapshot, PageMap& map, Address block, Sample sample,
                      uint32_t epoch_key) {
  while (snapshot.sample_count == kMostSamples) thin(snapshot, map);
  if (snapshot.sample_count < kMostSamples / 2) {
    least_weight_bytes_.set(least_weight_bytes() - (least_weight_bytes() + 15) / 16);
  }
  Entry* entry = find(block, 0);
  if (entry == nullptr) return;
  const uint32_t index = snapshot.sample_count++;
  snapshot.samples[index] = sample;
  blocks_[index] = block;
  epoch_keys_[index] = epoch_key;
  entry->store(block << kIndexBits | index, std::memory_order_release);
  map.set_tag(block, map.tag(block).with_sampled(true));
}

void SampleTable::remove(Snapshot& snapshot, PageMap& map, Address block) {
  Entry* entry = find(block, block);
  if (entry == nullptr) return;
  const auto on_this_page = [&](const Entry& other) {
    return (other.load(std::memory_order_relaxed) >> kIndexBits) / kPageBytes == block / kPageBytes;
  };
  // Clear the tag first: while tag and entry both exist, no other thread can free the block.
  if (std::ranges::count_if(buckets_[bucket_of(block)], on_this_page) == 1) {
    map.set_tag(block, map.tag(block).with_sampled(false));
  }
  const size_t index = static_cast<uint16_t>(entry->load(std::memory_order_relaxed));
  entry->store(0, std::memory_order_release);

  const size_t last = --snapshot.sample_count;
  if (index == last) return;
  const Address moved = blocks_[index] = blocks_[last];
  snapshot.samples[index] = snapshot.samples[last];
  epoch_keys_[index] = epoch_keys_[last];
  find(moved, moved)->store(moved << kIndexBits | index, std::memory_order_release);
}

const Sample* SampleTable::sample_of(const Snapshot& snapshot, Address block) {
  const Entry* entry = find(block, block);
  if (entry == nullptr) return nullptr;
  return &snapshot.samples[static_cast<uint16_t>(entry->load(std::memory_order_relaxed))];
}

void SampleTable::relabel(Snapshot& snapshot, uint32_t epoch_key, TextId label) const {
  for (size_t index = 0; index < snapshot.sample_count; ++index) {
    if (epoch_keys_[index] == epoch_key) snapshot.samples[index].label = label;
  }
}

void SampleTable::thin(Snapshot& snapshot, PageMap& map) {
  uint64_t lightest = UINT64_MAX;
  for (const Sample& sample : snapshot.live_samples()) {
    lightest = std::min(lightest, sample.weight_bytes);
  }
  least_weight_bytes_.set(std::max(least_weight_bytes(), lightest) * 5 / 4 + 1);
  for (size_t index = snapshot.sample_count; index-- > 0;) {
    if (!survives(snapshot.samples[index])) remove(snapshot, map, blocks_[index]);
  }
}

bool SampleTable::survives(Sample& sample) {
  const uint64_t least = least_weight_bytes();
  if (sample.weight_bytes >= least) return true;
  if (next_random(random_) % least >= sample.weight_bytes) return false;
  sample.weight_bytes = least;
  return true;
}

}  // namespace epochalloc::records
