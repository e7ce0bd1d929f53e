#include "alloc/record/costs.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "alloc/os/clocks.h"

namespace epochalloc::records {

constinit Costs costs;

// Null if there is no address space for them.
Costs::Histogram* Costs::map_histograms(Os& os) {
  if (histograms_.get() != nullptr) [[likely]] {
    return histograms_.get();
  }
  const Address made = os.map(kHistogramsBytes);
  histograms_.replace(nullptr, pointer_to<Histogram>(made));
  if (made != 0 && address_of(histograms_.get()) != made) os.unmap({made, kHistogramsBytes});
  return histograms_.get();
}

void Costs::add(Os& os, const Outcome& outcome) {
  Row& row = rows_[outcome.label];
  row.messages.add_shared(1);
  row.total_bytes.add_shared(outcome.peak_bytes);
  row.most_bytes.raise_to(outcome.peak_bytes);
  row.limit_bytes.set(outcome.limit_bytes);
  Histogram* histograms = map_histograms(os);
  if (outcome.is_approximate || histograms == nullptr) row.approximate_messages.add_shared(1);
  if (outcome.has_failed) row.failed_messages.add_shared(1);
  if (histograms != nullptr) histograms[outcome.label][bucket_of(outcome.peak_bytes)].add_shared(1);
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
  const Histogram* histograms = histograms_.get();
  for (size_t label = 0; histograms != nullptr && label < kMostLabels; ++label) {
    if (rows_[label].messages.get() == 0) continue;
    const size_t last = bucket_of(rows_[label].most_bytes.get());
    for (size_t first = 0; first <= last; first += width) {
      uint64_t messages = 0;
      for (size_t bucket = first; bucket < first + width; ++bucket)
        messages += histograms[label][bucket].get();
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
    if (row.messages.get() != 0 || row.record_bytes.get() != 0) new (&row) Row;
  }
  // They stay mapped, since the fork may have come from a signal handler that interrupted their
  // use.
  if (Histogram* histograms = histograms_.get())
    syscall(SYS_madvise, histograms, kHistogramsBytes, MADV_DONTNEED);
  for (Relaxed<uint64_t>& spike : spike_bytes_and_label_) spike.set(0);
}

}  // namespace epochalloc::records
