#include "alloc/record/costs.h"

#include <sys/mman.h>

#include "alloc/base/keep_errno.h"
#include "alloc/os/clocks.h"

namespace epochalloc::records {
namespace {

void* map_zeros(void* in_place_of, size_t bytes) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | (in_place_of != nullptr ? MAP_FIXED : 0);
  return mmap(in_place_of, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
}

}  // namespace

constinit Costs costs;

Costs::Histogram* Costs::histogram_of(Row& row) {
  if (row.histogram.get() != nullptr) [[likely]] {
    return row.histogram.get();
  }
  const KeepErrno keep;
  void* made = map_zeros(nullptr, sizeof(Histogram));
  if (made == MAP_FAILED) return nullptr;
  row.histogram.replace(nullptr, static_cast<Histogram*>(made));
  if (row.histogram.get() != made) munmap(made, sizeof(Histogram));
  return row.histogram.get();
}

void Costs::add(const Outcome& outcome) {
  Row& row = rows_[outcome.label];
  row.messages.add_shared(1);
  row.total_bytes.add_shared(outcome.peak_bytes);
  row.most_bytes.raise_to(outcome.peak_bytes);
  row.limit_bytes.set(outcome.limit_bytes);
  if (outcome.is_approximate) row.approximate_messages.add_shared(1);
  if (outcome.has_failed) row.failed_messages.add_shared(1);
  if (Histogram* histogram = histogram_of(row))
    (*histogram)[bucket_of(outcome.peak_bytes)].add_shared(1);
  if (outcome.peak_bytes >= kLeastSpikeBytes) add_spike(outcome);
}

void Costs::add_spike(const Outcome& outcome) {
  const uint64_t now_ns = coarse_now_ns();
  const uint64_t bytes_and_label = outcome.peak_bytes << 8 | outcome.label;
  size_t index = latest_spike_.get();
  if (now_ns / kSecondNs != spike_ns_[index].get() / kSecondNs) {
    index = (index + 1) % kMostSpikes;
    latest_spike_.set(index);
  } else if (bytes_and_label <= spike_bytes_and_label_[index].get()) {
    return;
  }
  spike_ns_[index].set(now_ns);
  spike_bytes_and_label_[index].set(bytes_and_label);
}

void Costs::describe_labels(Snapshot& snapshot) const {
  for (size_t label = 0; label < kMostLabels; ++label) {
    const Row& row = rows_[label];
    LabelRow& out = snapshot.labels[label];
    const std::string_view text = labels.text(static_cast<LabelId>(label));
    if (text != out.text) std::ranges::copy(text, out.text);
    if (row.messages.get() == 0 && out.messages == 0) continue;
    out.messages = row.messages.get();
    out.approximate_messages = row.approximate_messages.get();
    out.failed_messages = row.failed_messages.get();
    out.total_peak_bytes = row.total_bytes.get();
    out.max_peak_bytes = row.most_bytes.get();
    out.limit_bytes = row.limit_bytes.get();
  }
}

// False if they do not fit at the snapshot's coarseness.
bool Costs::describe_buckets(Snapshot& snapshot) const {
  snapshot.bucket_count = 0;
  const size_t width = size_t{1} << snapshot.bucket_shift;
  for (size_t label = 0; label < kMostLabels; ++label) {
    const Histogram* histogram = rows_[label].histogram.get();
    const size_t last = bucket_of(rows_[label].most_bytes.get());
    for (size_t first = 0; histogram != nullptr && first <= last; first += width) {
      uint64_t messages = 0;
      for (size_t bucket = first; bucket < first + width; ++bucket)
        messages += (*histogram)[bucket].get();
      if (messages == 0) continue;
      if (snapshot.bucket_count == kMostBuckets) return false;
      snapshot.buckets[snapshot.bucket_count++] = {messages, first, label};
    }
  }
  return true;
}

void Costs::describe(Snapshot& snapshot) const {
  describe_labels(snapshot);
  for (snapshot.bucket_shift = 0; !describe_buckets(snapshot);) ++snapshot.bucket_shift;
  for (size_t index = 0; index < kMostSpikes; ++index) {
    const uint64_t bytes_and_label = spike_bytes_and_label_[index].get();
    snapshot.spikes[index] = {spike_ns_[index].get(), bytes_and_label >> 8, bytes_and_label & 0xff};
  }
}

void Costs::forget_in_child() {
  for (Row& row : rows_) {
    Histogram* histogram = row.histogram.get();
    if (row.messages.get() != 0 || row.record_bytes.get() != 0) new (&row) Row;
    if (histogram == nullptr) continue;
    // It stays mapped, since the fork may have come from a signal handler that interrupted its use.
    map_zeros(histogram, sizeof(Histogram));
    row.histogram.set(histogram);
  }
  for (Relaxed<uint64_t>& spike : spike_bytes_and_label_) spike.set(0);
}

}  // namespace epochalloc::records
