#include "alloc/profile/sites.h"

#include <algorithm>

#include "alloc/base/bits.h"

namespace epochalloc::profile {
namespace {

using StackSet = Bitmap<kMostStacks>;

// `score(sample)` is what a sample adds to its site's rank.
template <class Score>
Site gather(const Snapshot& snapshot, const StackSet& stacks, Score score) {
  Site site;
  uint64_t by_stack[kMostStacks] = {};
  uint64_t by_label[kTextCells] = {};
  for (const Sample& sample : snapshot.live_samples()) {
    if (!stacks.test(sample.stack)) continue;
    site.live_bytes += sample.weight_bytes;
    const uint64_t points = score(sample);
    if (points == 0) continue;
    site.rank += points;
    site.domain_bytes[sample.domain] += sample.weight_bytes;
    by_stack[sample.stack] += points;
    by_label[sample.label] += points;
  }
  site.stack = static_cast<StackId>(std::ranges::max_element(by_stack) - by_stack);
  site.label = static_cast<TextId>(std::ranges::max_element(by_label) - by_label);
  return site;
}

// Scales the domains' bytes so that they add up to about `total_bytes`.
void split(Site& site, uint64_t total_bytes) {
  double sum = 0;
  for (const uint64_t bytes : site.domain_bytes) sum += static_cast<double>(bytes);
  for (uint64_t& bytes : site.domain_bytes) {
    bytes =
        static_cast<uint64_t>(static_cast<double>(bytes) / sum * static_cast<double>(total_bytes));
  }
}

// `adjust(site, stacks)` may change a site's rank and growth.
template <class Score, class Adjust>
Sites rank_sites(const Snapshot& snapshot, Score score, Adjust adjust) {
  Sites sites;
  StackSet done;
  for (const Sample& first : snapshot.live_samples()) {
    if (done.test(first.stack)) continue;
    StackSet stacks;
    for (const Sample& sample : snapshot.live_samples()) {
      if (!share_site(snapshot, first.stack, sample.stack)) continue;
      stacks.set(sample.stack);
      done.set(sample.stack);
    }
    Site site = gather(snapshot, stacks, score);
    adjust(site, stacks);
    if (site.rank == 0) continue;
    split(site, site.growth_bytes != 0 ? site.growth_bytes : site.live_bytes);
    sites.growth_bytes += site.growth_bytes;
    for (Site& listed : sites.top) {
      if (site.rank > listed.rank) std::swap(site, listed);
    }
    sites.count = std::min(sites.count + 1, kMostSites);
  }
  return sites;
}

void leave_as_it_is(Site& /*site*/, const StackSet& /*stacks*/) {}

}  // namespace

bool share_site(const Snapshot& snapshot, StackId one, StackId other) {
  if (one < kFirstRealStack || other < kFirstRealStack) return one == other;
  const Frame& a = snapshot.stacks[one].frames[snapshot.stacks[one].site];
  const Frame& b = snapshot.stacks[other].frames[snapshot.stacks[other].site];
  return a.file == b.file && a.position == b.position;
}

size_t mark_within(const Snapshot& snapshot, const Window& window) {
  size_t found = kMarks;
  for (size_t mark = 0; mark < kMarks; ++mark) {
    const uint64_t time_ns = snapshot.mark_ns[mark];
    if (time_ns < window.at(0).time_ns || time_ns > window.at(0.5).time_ns) continue;
    if (found == kMarks || time_ns < snapshot.mark_ns[found]) found = mark;
  }
  return found;
}

Sites sites_by_live_bytes(const Snapshot& snapshot) {
  return rank_sites(
      snapshot, [](const Sample& sample) { return sample.weight_bytes; }, leave_as_it_is);
}

Sites sites_by_growth(const Snapshot& snapshot, const Window& window, double fraction) {
  const uint64_t from_ns = window.at(0).time_ns;
  const uint64_t until_ns = window.at(fraction).time_ns;
  const size_t mark = mark_within(snapshot, window);
  const auto stayed = [&](const Sample& sample) {
    const bool counts = sample.stack != kImportStack && sample.born_ns >= from_ns &&
                        (sample.born_ns <= until_ns || sample.resized != 0);
    return counts ? sample.weight_bytes : 0;
  };
  // A full cache also holds blocks that were born in the window, but it held as much before.
  const auto discount_turnover = [&](Site& site, const StackSet& stacks) {
    if (mark != kMarks) {
      uint64_t marked_bytes = 0;
      stacks.for_each_set(
          [&](size_t stack) { marked_bytes += snapshot.stacks[stack].marked_kib[mark] * kKiB; });
      site.rank = std::min(site.rank, minus_or_zero(site.live_bytes, marked_bytes));
    }
    site.growth_bytes = site.rank;
  };
  return rank_sites(snapshot, stayed, discount_turnover);
}

std::optional<Site> site_of_garbage(const Snapshot& snapshot) {
  const std::span collected(snapshot.collected_bytes);
  uint64_t total_bytes = 0;
  Site best;
  for (StackId one = 0; one < kMostStacks; ++one) {
    total_bytes += collected[one];
    if (one < kFirstRealStack || collected[one] == 0) continue;
    uint64_t bytes = 0;
    for (StackId other = kFirstRealStack; other < kMostStacks; ++other) {
      if (collected[other] != 0 && share_site(snapshot, one, other)) bytes += collected[other];
    }
    if (bytes > best.rank) best = {.stack = one, .rank = bytes};
  }
  if (best.rank == 0) return std::nullopt;
  best.rank = static_cast<uint64_t>(100 * static_cast<double>(best.rank) /
                                    static_cast<double>(total_bytes));
  return best;
}

Sites sites_by_copying(const Snapshot& snapshot) {
  return rank_sites(
      snapshot,
      [](const Sample& sample) { return sample.weight_bytes / 8 * sample.copied_eighths; },
      [](Site& site, const StackSet& /*stacks*/) { site.growth_bytes = site.rank; });
}

Sites sites_by_pinning(const Snapshot& snapshot, const Window& window) {
  const uint64_t until_ns = window.at(kSettled).time_ns;
  const auto blocks = [&](const Sample& sample) {
    const bool counts =
        sample.stack != kImportStack && sample.born_ns <= until_ns && sample.size < kPageBytes;
    return counts ? sample.weight_bytes / std::max<size_t>(sample.size, kGranuleBytes) : 0;
  };
  return rank_sites(snapshot, blocks, leave_as_it_is);
}

}  // namespace epochalloc::profile
