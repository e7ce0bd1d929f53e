#include "alloc/profile/walk.h"

#include <algorithm>
#include <numeric>

#include "alloc/profile/sites.h"

namespace epochalloc::profile {
namespace {

// What is younger may belong to a message in flight.
constexpr double kOldEnough = 0.98;

// Of each stack that has a sample, the first such stack with the same site.
void find_sites(const Snapshot& snapshot, std::span<Survivor> survivors) {
  StackId sites[kMostStacks] = {};
  size_t site_count = 0;
  for (Survivor& survivor : survivors) {
    const StackId* site = std::find_if(sites, sites + site_count, [&](StackId other) {
      return share_site(snapshot, survivor.stack, other);
    });
    if (site == sites + site_count) sites[site_count++] = survivor.stack;
    survivor.site = *site;
  }
}

// A full cache also holds blocks that were born in the window, but it held as much before. So each
// site has only its net gain to share out, and the oldest blocks, which no cache has, come first.
void share_out_growth(const Snapshot& snapshot, const Window& window,
                      std::span<Survivor> survivors) {
  const size_t mark = mark_within(snapshot, window);
  int64_t gained_bytes[kMostStacks] = {};
  bool is_counted[kMostStacks] = {};
  for (const Survivor& survivor : survivors) {
    gained_bytes[survivor.site] += static_cast<int64_t>(survivor.live_bytes);
    if (mark == kMarks || std::exchange(is_counted[survivor.stack], true)) continue;
    gained_bytes[survivor.site] -= int64_t{snapshot.stacks[survivor.stack].marked_kib[mark]} << 10;
  }
  uint16_t by_age[kMostSamples];
  const std::span order(by_age, survivors.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t index) { return snapshot.samples[index].born_ns; });
  const uint64_t from_ns = window.at(0).time_ns;
  const uint64_t until_ns = window.at(kOldEnough).time_ns;
  for (const size_t index : order) {
    const Sample& sample = snapshot.samples[index];
    if (sample.stack == kImportStack || sample.born_ns < from_ns ||
        (sample.born_ns > until_ns && sample.resized == 0)) {
      continue;
    }
    int64_t& left = gained_bytes[survivors[index].site];
    const int64_t share = std::clamp<int64_t>(left, 0, static_cast<int64_t>(sample.weight_bytes));
    survivors[index].growth_bytes = static_cast<uint64_t>(share);
    left -= share;
  }
}

}  // namespace

void weigh_survivors(const Snapshot& snapshot, std::span<Survivor> survivors) {
  for (size_t index = 0; index < survivors.size(); ++index) {
    const Sample& sample = snapshot.samples[index];
    survivors[index] = {0, std::max<size_t>(sample.size, 1), sample.weight_bytes, 0, sample.stack,
                        0};
  }
  find_sites(snapshot, survivors);
  if (const auto window = Window::widest(snapshot.history())) {
    share_out_growth(snapshot, *window, survivors);
  }
}

}  // namespace epochalloc::profile
