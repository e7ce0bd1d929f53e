#include "alloc/diagnosis/costs.h"

#include <functional>

#include "alloc/format/histogram.h"

namespace epochalloc::diagnosis {
namespace {

Sites peak_sites(const Process& process, size_t label) {
  Sites sites;
  for (const PeakSite& peak : process.snapshot.peak_sites) {
    if (peak.kib == 0 || peak.label != label) continue;
    sites.push_back(
        {.place = {&process, peak.stack}, .rank = peak.kib, .live_bytes = peak.kib * kKiB});
    sites.back().domain_ranks[peak.domain] = 1;
    sites.back().label_ranks[process.snapshot.labels[label].text] = 1;
  }
  std::ranges::sort(sites, std::greater(), &Site::rank);
  return sites;
}

void add_process(const Process& process, std::map<std::string, Cost>& by_label) {
  const Snapshot& snapshot = process.snapshot;
  for (size_t label = 0; label < kMostLabels; ++label) {
    LabelRow row = snapshot.labels[label];
    // The message that a process died in counts, with as much as it had grown by then.
    const OpenMessage& open = snapshot.open_messages[0];
    const uint64_t open_bytes = open.label == label ? std::max<int64_t>(open.growth_bytes, 0) : 0;
    if (process.has_died && open_bytes != 0) {
      ++row.messages;
      row.total_peak_bytes += open_bytes;
      row.max_peak_bytes = std::max(row.max_peak_bytes, open_bytes);
      ++by_label[row.text].histogram[open_bytes];
    }
    if (row.messages == 0) continue;
    Cost& cost = by_label[row.text];
    cost.label = row.text;
    cost.is_coarse |= snapshot.bucket_shift != 0;
    for (const auto field : {&LabelRow::messages, &LabelRow::approximate_messages,
                             &LabelRow::failed_messages, &LabelRow::total_peak_bytes}) {
      cost.sums.*field += row.*field;
    }
    cost.sums.limit_bytes = row.limit_bytes;
    if (row.max_peak_bytes <= cost.sums.max_peak_bytes) continue;
    cost.sums.max_peak_bytes = row.max_peak_bytes;
    // The lines are those of a message that is still open, if that has set a new record.
    cost.sites = open_bytes > row.max_peak_bytes ? Sites{} : peak_sites(process, label);
  }
  for (const Bucket& bucket : std::span(snapshot.buckets, snapshot.bucket_count)) {
    const auto found = by_label.find(snapshot.labels[bucket.label].text);
    if (found == by_label.end()) continue;
    const uint64_t end_bytes = bytes_of_bucket(bucket.index + (size_t{1} << snapshot.bucket_shift));
    found->second.histogram[(bytes_of_bucket(bucket.index) + end_bytes) / 2] += bucket.messages;
  }
}

}  // namespace

uint64_t Cost::quantile(double fraction) const {
  double left = 0;
  for (const auto& entry : histogram) left += fraction * static_cast<double>(entry.second);
  for (const auto& [bytes, messages] : histogram) {
    // Rounding must not carry a whole number of messages into the next bucket.
    left -= static_cast<double>(messages);
    if (left < 1e-6) return std::min(bytes, sums.max_peak_bytes);
  }
  return sums.max_peak_bytes;
}

std::vector<Cost> costs_of(std::span<const Process> processes) {
  std::map<std::string, Cost> by_label;
  for (const Process& process : processes) add_process(process, by_label);
  std::vector<Cost> costs;
  costs.reserve(by_label.size());
  for (const auto& entry : by_label) costs.push_back(entry.second);
  std::ranges::sort(costs, std::greater(),
                    [](const Cost& cost) { return cost.sums.max_peak_bytes; });
  return costs;
}

}  // namespace epochalloc::diagnosis
