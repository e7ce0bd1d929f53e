#include "alloc/profile/verdict.h"

#include <algorithm>

namespace epochalloc::profile {
namespace {

constexpr int64_t kLeastGrowthBytes = 4 * kMiB;
constexpr int64_t kLeastGrowthDivisor = 200;
constexpr int64_t kLeastFragmentedBytes = 16 * kMiB;
constexpr int64_t kLeastCachedBytes = 32 * kMiB;
constexpr uint64_t kLongUnusedNs = 10 * kSecondNs;
constexpr uint64_t kFewestCollections = 4;
constexpr uint64_t kLeastCollectedBytes = 64 * kMiB;
constexpr uint64_t kLeastCollectedBytesPerEpoch = 16 * kKiB;

int64_t resident_bytes(const Point& point) {
  return point.live_bytes + point.cached_bytes + point.fragmented_bytes + point.metadata_bytes;
}

bool is_growth(const Trend& trend, const Point& now) {
  return trend.persistent &&
         trend.growth_bytes >= std::max(kLeastGrowthBytes, now.live_bytes / kLeastGrowthDivisor);
}

// Floors can climb by chance when traffic is bursty, so a second witness must have seen a fair
// part of the growth: the samples for a leak, and the mappings for growth outside.
bool is_confirmed(const Trend& trend, int64_t witnessed_bytes) {
  return 4 * witnessed_bytes >= trend.growth_bytes;
}

std::optional<Finding> find_leak(const Snapshot& snapshot, const Window& window, bool is_widest) {
  const Trend trend = trend_of(window, &Point::low_live_bytes);
  if (!is_growth(trend, snapshot.history().back())) return std::nullopt;
  // A rise that began lately is only another busy hour, until it passes all those before it.
  if (!is_widest && window.floor(&Point::low_live_bytes, kSettled) <
                        window.earlier_peak_bytes() + kLeastGrowthBytes) {
    return std::nullopt;
  }
  // What leaked early is still there, whereas a cache has long since replaced it.
  const uint64_t early_bytes = sites_by_growth(snapshot, window, kSettled / 2).growth_bytes;
  if (is_confirmed(trend, static_cast<int64_t>(2 * early_bytes))) {
    return Finding{EPOCHALLOC_VERDICT_LEAK, trend, sites_by_growth(snapshot, window, kSettled)};
  }
  // A queue that falls ever further behind has only young blocks, but its rise is plain.
  const Sites sites = sites_by_growth(snapshot, window, 1);
  if (!trend.steep || !is_confirmed(trend, static_cast<int64_t>(sites.growth_bytes))) {
    return std::nullopt;
  }
  return Finding{EPOCHALLOC_VERDICT_LEAK, trend, sites};
}

std::optional<Finding> find_outside(const Snapshot& snapshot, const Window& window) {
  const Trend trend = trend_of(window, &Point::low_outside_bytes);
  int64_t mapped_growth_bytes = 0;
  for (const Mapping& mapping : snapshot.outside_mappings()) {
    mapped_growth_bytes += mapping.growth_bytes;
  }
  if (!is_growth(trend, snapshot.history().back()) || !is_confirmed(trend, mapped_growth_bytes)) {
    return std::nullopt;
  }
  return Finding{EPOCHALLOC_VERDICT_OUTSIDE, trend, {}};
}

// Of a leak and growth outside, the greater.
std::optional<Finding> find_growth(const Snapshot& snapshot, const Window& widest) {
  bool is_widest = true;
  for (std::optional<Window> window = widest; window; window = window->narrower()) {
    const std::optional<Finding> leak = find_leak(snapshot, *window, is_widest);
    const std::optional<Finding> outside = find_outside(snapshot, *window);
    if (leak && (!outside || leak->trend.growth_bytes >= outside->trend.growth_bytes)) return leak;
    if (outside) return outside;
    is_widest = false;
  }
  return std::nullopt;
}

// With no epochs, loading a model looks like a leak. It stops looking so once the process has been
// quiet for as long as it worked.
bool has_long_stopped(const Snapshot& snapshot, const Window& window, uint64_t silent_ns) {
  const Point& now = snapshot.history().back();
  const uint64_t quiet_ns = now.time_ns - window.at(1).time_ns + silent_ns;
  return !window.counts_epochs() && quiet_ns > std::max(now.work_ns, kLongUnusedNs);
}

bool has_idle_cache(const Snapshot& snapshot, const Window& window) {
  const Point& now = snapshot.history().back();
  // What a busy worker keeps cached between messages is in use, and goes by itself afterwards.
  const bool lasts = now.time_ns - window.at(kSettled).time_ns >= kLongUnusedNs;
  const int64_t cached_bytes = window.floor(&Point::low_cached_bytes, kSettled);
  return (snapshot.keeps_cache != 0 || lasts) && cached_bytes >= kLeastCachedBytes &&
         2 * cached_bytes >= resident_bytes(now);
}

std::optional<Cycles> find_cycles(const Snapshot& snapshot) {
  epochalloc_stats stats;
  std::memcpy(&stats, snapshot.stats, sizeof stats);
  if (stats.collections < kFewestCollections || stats.collected_bytes < kLeastCollectedBytes ||
      stats.collected_bytes / kLeastCollectedBytesPerEpoch < stats.epochs_ended) {
    return std::nullopt;
  }
  return Cycles{stats.collected_bytes, stats.collections, site_of_garbage(snapshot)};
}

Finding find_verdict(const Snapshot& snapshot, uint64_t silent_ns) {
  const std::optional<Window> window = Window::widest(snapshot.history());
  if (!window) return {EPOCHALLOC_VERDICT_UNKNOWN, {}, sites_by_live_bytes(snapshot)};

  std::optional<Finding> growth;
  if (!has_long_stopped(snapshot, *window, silent_ns)) growth = find_growth(snapshot, *window);

  const int64_t fragmented_bytes = window->floor(&Point::low_fragmented_bytes, kSettled);
  const bool is_fragmented = fragmented_bytes >= kLeastFragmentedBytes &&
                             4 * fragmented_bytes >= resident_bytes(snapshot.history().back());
  // Survivors that pin many times their own size grow too, but are the lesser part of the problem.
  if (growth && !(is_fragmented && fragmented_bytes > 4 * growth->trend.growth_bytes)) {
    return *growth;
  }
  if (is_fragmented) {
    return {EPOCHALLOC_VERDICT_FRAGMENTATION, trend_of(*window, &Point::low_fragmented_bytes),
            sites_by_pinning(snapshot, *window)};
  }
  if (has_idle_cache(snapshot, *window)) {
    return {EPOCHALLOC_VERDICT_CACHE, trend_of(*window, &Point::low_cached_bytes), {}};
  }
  return {EPOCHALLOC_VERDICT_STEADY, trend_of(*window, &Point::low_live_bytes),
          sites_by_live_bytes(snapshot)};
}

}  // namespace

Finding judge(const Snapshot& snapshot, uint64_t silent_ns) {
  Finding finding = find_verdict(snapshot, silent_ns);
  finding.cycles = find_cycles(snapshot);
  return finding;
}

}  // namespace epochalloc::profile
