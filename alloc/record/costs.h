// For each label, how many messages have ended, and how far each raised live memory.
#pragma once

#include "alloc/format/histogram.h"
#include "alloc/os/os.h"
#include "alloc/record/labels.h"

namespace epochalloc::records {

struct Outcome {
  LabelId label = 0;
  uint64_t peak_bytes = 0;
  uint64_t limit_bytes = 0;
  bool is_approximate = true;
  bool has_failed = false;
};

// It takes no lock. All zeros when new.
class Costs {
 public:
  // A message with a smaller peak is not marked on a report's chart.
  static constexpr uint64_t kLeastSpikeBytes = 16 * kMiB;

  void add(Os& os, const Outcome& outcome);
  // Raises the label's record to `bytes`, for a message that may still be open. False if it was
  // as high already.
  bool beat_record(LabelId label, uint64_t bytes) {
    if (bytes <= rows_[label].record_bytes.get()) return false;
    rows_[label].record_bytes.raise_to(bytes);
    return true;
  }

  // Updates the snapshot's labels. Rows that were never used stay untouched, and so not resident.
  void describe_labels(Snapshot& snapshot) const;
  // Updates its buckets and spikes too.
  void describe(Snapshot& snapshot) const;
  void forget_in_child();

 private:
  using Histogram = Relaxed<uint64_t>[kBuckets];

  static constexpr size_t kHistogramsBytes = kMostLabels * sizeof(Histogram);

  struct alignas(kCacheLineBytes) Row {
    Relaxed<uint64_t> messages;
    Relaxed<uint64_t> approximate_messages;
    Relaxed<uint64_t> failed_messages;
    Relaxed<uint64_t> total_bytes;
    Relaxed<uint64_t> most_bytes;
    Relaxed<uint64_t> record_bytes;
    Relaxed<uint64_t> limit_bytes;
  };

  Histogram* map_histograms(Os& os);
  void add_spike(const Outcome& outcome);
  bool describe_buckets(Snapshot& snapshot) const;

  Row rows_[kMostLabels];
  Relaxed<Histogram*> histograms_;  // one for each label, mapped when the first message ends
  // A ring, with the largest message of each of the latest seconds that had a large one. Threads
  // that race may lose an entry, or mix two.
  Relaxed<uint64_t> spike_ns_[kMostSpikes];
  Relaxed<uint64_t> spike_bytes_and_label_[kMostSpikes];
  Relaxed<size_t> latest_spike_;
};

extern constinit Costs costs;

}  // namespace epochalloc::records
