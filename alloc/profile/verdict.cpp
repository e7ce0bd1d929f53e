#include "alloc/profile/verdict.h"

#include <algorithm>

namespace epochalloc::profile {
namespace {

constexpr int64_t kLeastGrowthBytes = 4 * kMiB;
constexpr int64_t kLeastGrowthDivisor = 200;
constexpr int64_t kLeastFragmentedBytes = 16 * kMiB;
constexpr int64_t kLeastCachedBytes = 32 * kMiB;
constexpr uint64_t kLongUnusedNs = 10 * kSecondNs;
constexpr int64_t kLeastOutsideBytes = 64 * kMiB;
constexpr int64_t kLeastToothBytes = 32 * kMiB;
constexpr uint64_t kLeastCopiedBytes = 16 * kMiB;
constexpr uint64_t kFewestCollections = 4;
constexpr uint64_t kLeastCollectedBytes = 64 * kMiB;
constexpr uint64_t kLeastCollectedBytesPerEpoch = 16 * kKiB;

int64_t resident_bytes(const Point& point) {
  return point.live_bytes + point.cached_bytes + point.fragmented_bytes + point.metadata_bytes;
}

epochalloc_stats stats_of(const Snapshot& snapshot) {
  epochalloc_stats stats;
  std::memcpy(&stats, snapshot.stats, sizeof stats);
  return stats;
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
  const epochalloc_stats stats = stats_of(snapshot);
  if (stats.collections < kFewestCollections || stats.collected_bytes < kLeastCollectedBytes ||
      stats.collected_bytes / kLeastCollectedBytesPerEpoch < stats.epochs_ended) {
    return std::nullopt;
  }
  return Cycles{stats.collected_bytes, stats.collections, site_of_garbage(snapshot)};
}

std::optional<Finding> find_copying(const Snapshot& snapshot) {
  const Copying& copying = snapshot.copying;
  if (copying.copied_bytes < kLeastCopiedBytes) return std::nullopt;
  const Trend trend{static_cast<int64_t>(copying.copied_bytes), copying.until_epochs,
                    minus_or_zero(copying.until_ns, copying.forked_ns)};
  return Finding{EPOCHALLOC_VERDICT_COPIED, trend, sites_by_copying(snapshot)};
}

// Libraries' own variables are outside too, but the mappings leave those out.
std::optional<Finding> find_mostly_outside(const Snapshot& snapshot, int64_t outside_bytes) {
  int64_t mapped_bytes = 0;
  for (const Mapping& mapping : snapshot.outside_mappings()) mapped_bytes += mapping.resident_bytes;
  const int64_t bytes = std::min(mapped_bytes, outside_bytes);
  if (bytes < kLeastOutsideBytes || 2 * bytes <= snapshot.history().back().kernel_bytes) {
    return std::nullopt;
  }
  return Finding{EPOCHALLOC_VERDICT_OUTSIDE, {}, {}};
}

std::optional<Finding> find_sawtooth(const Snapshot& snapshot, const Window& window) {
  const std::optional<Tooth> tooth = find_tooth(window);
  if (!tooth || tooth->climb.growth_bytes < std::max(kLeastToothBytes, tooth->low_bytes / 8)) {
    return std::nullopt;
  }
  const Sites grown = sites_by_growth(snapshot, window, 1);
  return Finding{.verdict = EPOCHALLOC_VERDICT_SAWTOOTH,
                 .trend = tooth->climb,
                 .sites = grown.count != 0 ? grown : sites_by_live_bytes(snapshot),
                 .tooth = tooth};
}

// For memory that does not keep growing.
Finding judge_level(const Snapshot& snapshot, const Window& window) {
  if (has_idle_cache(snapshot, window)) {
    return {EPOCHALLOC_VERDICT_CACHE, trend_of(window, &Point::low_cached_bytes), {}};
  }
  std::optional<Finding> found = find_sawtooth(snapshot, window);
  if (!found)
    found = find_mostly_outside(snapshot, window.floor(&Point::low_outside_bytes, kSettled));
  return found ? *found
               : Finding{EPOCHALLOC_VERDICT_STEADY, trend_of(window, &Point::low_live_bytes),
                         sites_by_live_bytes(snapshot)};
}

Finding find_verdict(const Snapshot& snapshot, uint64_t silent_ns) {
  const std::optional<Finding> copied = find_copying(snapshot);
  const std::optional<Window> window = Window::widest(snapshot.history());
  if (!window) {
    const std::optional<Finding> found =
        copied ? copied
               : find_mostly_outside(snapshot, snapshot.history().back().low_outside_bytes);
    return found ? *found : Finding{EPOCHALLOC_VERDICT_UNKNOWN, {}, sites_by_live_bytes(snapshot)};
  }

  std::optional<Finding> growth;
  if (!has_long_stopped(snapshot, *window, silent_ns)) growth = find_growth(snapshot, *window);
  if (copied && (!growth || copied->trend.growth_bytes > 4 * growth->trend.growth_bytes)) {
    return *copied;
  }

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
  return judge_level(snapshot, *window);
}

// Tensors and Python objects that a library's call has made are the program's to keep or drop.
const Library* keeper_of(const Snapshot& snapshot, const Site& site) {
  if (site.rank == 0 || site.main_domain() != Domain::kMalloc) return nullptr;
  const Stack& stack = snapshot.stacks[site.stack];
  for (const Frame& frame :
       std::span(stack.frames, std::min<size_t>(stack.depth, stack.site + 1))) {
    for (const Library& library : kLibraries) {
      if (library.keeps != Keeps::kOwnPool &&
          (library.is_marked_in(snapshot.text(frame.file)) ||
           library.is_marked_in(snapshot.text(frame.function)))) {
        return &library;
      }
    }
  }
  return nullptr;
}

// What lies in bounded caches is most of the growth.
bool is_bounded(const Snapshot& snapshot, const Sites& sites) {
  uint64_t bounded_bytes = 0;
  for (const Site& site : sites.listed()) {
    const Library* library = keeper_of(snapshot, site);
    if (library != nullptr && library->keeps == Keeps::kBoundedCache)
      bounded_bytes += site.growth_bytes;
  }
  return 3 * bounded_bytes > 2 * sites.growth_bytes;
}

}  // namespace

Finding judge(const Snapshot& snapshot, uint64_t silent_ns) {
  Finding finding = find_verdict(snapshot, silent_ns);
  finding.cycles = find_cycles(snapshot);
  finding.library = keeper_of(snapshot, finding.sites.top[0]);
  if (finding.verdict == EPOCHALLOC_VERDICT_LEAK &&
      (finding.trend.slowing || is_bounded(snapshot, finding.sites))) {
    finding.verdict = EPOCHALLOC_VERDICT_FILLING;
  }
  return finding;
}

int64_t peak_live_bytes(const Snapshot& snapshot) {
  return static_cast<int64_t>(std::min<uint64_t>(stats_of(snapshot).peak_live_bytes, INT64_MAX));
}

}  // namespace epochalloc::profile
