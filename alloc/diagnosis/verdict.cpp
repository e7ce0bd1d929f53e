// The rules for one process.
#include <algorithm>

#include "alloc/diagnosis/findings.h"
#include "alloc/diagnosis/text.h"

namespace epochalloc::diagnosis {
namespace {

constexpr int64_t kLeastGrowthBytes = 4 * kMiB;
constexpr int64_t kLeastGrowthDivisor = 200;
constexpr int64_t kLeastFragmentedBytes = 16 * kMiB;
constexpr int64_t kLeastCachedBytes = 32 * kMiB;
constexpr uint64_t kLongUnusedNs = 10 * kSecondNs;
constexpr uint64_t kLongestLoadingNs = 60 * kSecondNs;
constexpr int64_t kLeastOutsideBytes = 64 * kMiB;
constexpr int64_t kLeastToothBytes = 32 * kMiB;
constexpr int64_t kLeastFatalBytes = 16 * kMiB;
constexpr uint64_t kFewestTeeth = 3;
constexpr uint64_t kLeastCopiedBytes = 16 * kMiB;
constexpr uint64_t kMuchCopiedBytes = 128 * kMiB;
constexpr uint64_t kFewestCollections = 4;
constexpr uint64_t kLeastCollectedBytes = 64 * kMiB;
constexpr uint64_t kLeastCollectedBytesPerEpoch = 16 * kKiB;
// A site belongs to a label that has this part of it. A label with the second part of a leak gets
// a finding of its own.
constexpr double kMostOfSite = 0.75;
constexpr double kLeastOfLeak = 0.2;

Finding finding_of(Code code, const Trend& trend, Sites sites = {}) {
  const double minutes = static_cast<double>(trend.duration_ns) / 60e9;
  const double rate = minutes > 0 ? static_cast<double>(trend.growth_bytes) / minutes : 0;
  return {code, trend.growth_bytes, static_cast<double>(trend.epochs), rate, std::move(sites)};
}

class Examination {
 public:
  explicit Examination(const Process& process) : process_(process) {}

  std::vector<Finding> run(uint64_t loaded_ns) {
    const std::optional<Window> window = Window::widest(snapshot_.history());
    if (window) {
      find_fragmentation(*window);
      if (!was_loading(*window, loaded_ns)) find_growth(*window);
      find_idle_cache(*window);
    }
    if (process_.has_died) find_fatal_message();
    find_copying();
    find_mostly_outside(window ? window->floor(&Point::low_outside_bytes, kSettled)
                               : now_.low_outside_bytes);
    if (found_.empty()) {
      const Trend trend = window ? trend_of(*window, &Point::low_live_bytes) : Trend{};
      add(window ? Code::kSteady : Code::kUnknown, trend, sites_by_live_bytes(process_));
    }
    find_cycles();
    if ((snapshot_.lost_hooks & kLostMalloc) != 0) add(Code::kLostMalloc, {});
    if ((snapshot_.lost_hooks & kLostObjects) != 0) add(Code::kLostObjects, {});
    for (Finding& finding : found_) finding.processes = {&process_};
    return found_;
  }

 private:
  void add(Code code, const Trend& trend, Sites sites = {}) {
    found_.push_back(finding_of(code, trend, std::move(sites)));
  }

  int64_t resident_bytes() const {
    return now_.live_bytes + now_.cached_bytes + now_.fragmented_bytes + now_.metadata_bytes;
  }

  // With no epochs, loading a model looks like a leak. It is taken for loading if it was mostly
  // over when the process forked its workers, or if the process has since been quiet for as long.
  bool was_loading(const Window& window, uint64_t loaded_ns) const {
    const uint64_t quiet_ns = now_.time_ns - window.at(1).time_ns + process_.silent_ns;
    return !window.counts_epochs() &&
           (quiet_ns > std::max(now_.work_ns, kLongUnusedNs) ||
            (window.at(0.5).time_ns < loaded_ns && now_.work_ns < kLongestLoadingNs));
  }

  bool is_growth(const Trend& trend) const {
    return trend.persistent &&
           trend.growth_bytes >= std::max(kLeastGrowthBytes, now_.live_bytes / kLeastGrowthDivisor);
  }

  // A floor can rise by chance when traffic is bursty. So the samples, or for growth outside the
  // heap the mappings, must show a quarter of the growth too.
  static bool is_confirmed(const Trend& trend, int64_t seen_bytes) {
    return 4 * seen_bytes >= trend.growth_bytes;
  }

  void find_growth(const Window& widest) {
    bool leaks = false;
    bool grows_outside = false;
    for (std::optional<Window> window = widest; window; window = window->narrower()) {
      leaks = leaks || find_leak(*window, &window->at(0) == &widest.at(0));
      grows_outside = grows_outside || find_growth_outside(*window);
    }
    if (!leaks) find_sawtooth(widest);
  }

  bool find_leak(const Window& window, bool is_widest) {
    const Trend trend = trend_of(window, &Point::low_live_bytes);
    // Survivors that pin many times their own size grow too, but they are the lesser problem.
    if (!is_growth(trend) || fragmented_bytes_ > 4 * trend.growth_bytes) return false;
    // A rise that began lately may be just another busy hour, until it passes all earlier ones.
    if (!is_widest && window.floor(&Point::low_live_bytes, kSettled) <
                          window.earlier_peak_bytes() + kLeastGrowthBytes) {
      return false;
    }
    // What leaked early is still there, whereas a cache has long since replaced its early entries.
    // A queue that falls ever further behind has only young blocks too, but its rise is steep.
    const uint64_t early_bytes = growth_of(sites_by_growth(process_, window, kSettled / 2));
    const bool has_old_blocks = is_confirmed(trend, static_cast<int64_t>(2 * early_bytes));
    const Sites sites = sites_by_growth(process_, window, has_old_blocks ? kSettled : 1);
    if (!has_old_blocks &&
        !(trend.steep && is_confirmed(trend, static_cast<int64_t>(growth_of(sites))))) {
      return false;
    }
    Sites bounded = sites;
    std::erase_if(bounded, [](const Site& site) {
      const Library* library = keeper_of(site);
      return library == nullptr || !library->is_bounded;
    });
    const Code code = 3 * growth_of(bounded) > 2 * growth_of(sites) ? Code::kFillingKnownCache
                      : trend.slowing                               ? Code::kSlowing
                                                                    : Code::kLeak;
    add_by_label(finding_of(code, trend, sites), window);
    return true;
  }

  // Divides growth among the labels that cause it, so that each has a rate for its own messages.
  void add_by_label(const Finding& whole, const Window& window) {
    std::map<std::string, Sites> by_label;
    for (const Site& site : whole.sites) {
      const auto [label, share] = site.main_label();
      by_label[share >= kMostOfSite ? label : ""].push_back(site);
    }
    const auto all_bytes = static_cast<double>(growth_of(whole.sites));
    double listed_bytes = all_bytes;
    std::erase_if(by_label, [&](const auto& entry) {
      const auto bytes = static_cast<double>(growth_of(entry.second));
      if (bytes < kLeastOfLeak * all_bytes) listed_bytes -= bytes;
      return bytes < kLeastOfLeak * all_bytes;
    });
    if (2 * listed_bytes <= all_bytes) return found_.push_back(whole);
    for (const auto& [label, sites] : by_label) {
      const double share = static_cast<double>(growth_of(sites)) / listed_bytes;
      const double traffic = label.empty() ? 0 : share_of_messages(label, window);
      found_.push_back({whole.code, static_cast<int64_t>(share * static_cast<double>(whole.bytes)),
                        whole.messages * (traffic > 0 ? traffic : 1),
                        share * whole.bytes_per_minute, sites, traffic > 0 ? label : ""});
    }
  }

  // 0 in a snapshot from before labels were counted.
  double share_of_messages(const std::string& label, const Window& window) const {
    const size_t mark = mark_within(snapshot_, window);
    double own = 0;
    double all = 0;
    for (const LabelRow& row : snapshot_.labels) {
      const auto messages =
          static_cast<uint32_t>(row.messages - (mark != kMarks ? row.marked_messages[mark] : 0));
      all += messages;
      if (label == row.text) own += messages;
    }
    return own / std::max(all, 1.0);
  }

  bool find_growth_outside(const Window& window) {
    const Trend trend = trend_of(window, &Point::low_outside_bytes);
    int64_t mapped_bytes = 0;
    for (const Mapping& mapping : snapshot_.outside_mappings())
      mapped_bytes += mapping.growth_bytes;
    if (!is_growth(trend) || !is_confirmed(trend, mapped_bytes)) return false;
    add(Code::kGrowingOutside, trend);
    return true;
  }

  void find_sawtooth(const Window& window) {
    std::optional<Tooth> tooth = find_tooth(window);
    const auto [count, bytes, climb_ns, fell_ns] = snapshot_.teeth;
    if (!window.counts_epochs() && count >= kFewestTeeth && now_.time_ns < fell_ns + 4 * climb_ns) {
      tooth = {window.floor(&Point::low_live_bytes, 0), {static_cast<int64_t>(bytes), 0, climb_ns}};
    }
    if (!tooth || tooth->climb.growth_bytes < std::max(kLeastToothBytes, tooth->low_bytes / 8))
      return;
    const Sites grown = sites_by_growth(process_, window, 1);
    add(Code::kSawtooth, tooth->climb, grown.empty() ? sites_by_live_bytes(process_) : grown);
  }

  void find_fragmentation(const Window& window) {
    const int64_t bytes = window.floor(&Point::low_fragmented_bytes, kSettled);
    if (bytes < kLeastFragmentedBytes || 4 * bytes < resident_bytes()) return;
    fragmented_bytes_ = bytes;
    add(Code::kFragmentation, {bytes}, sites_by_pinning(process_, window));
  }

  // What a busy worker keeps cached between messages is in use, and goes by itself afterwards.
  void find_idle_cache(const Window& window) {
    const bool lasts = now_.time_ns - window.at(kSettled).time_ns >= kLongUnusedNs;
    const int64_t bytes = window.floor(&Point::low_cached_bytes, kSettled);
    if ((snapshot_.keeps_cache != 0 || lasts) && bytes >= kLeastCachedBytes &&
        2 * bytes >= resident_bytes()) {
      add(Code::kCache, {bytes});
    }
  }

  // Every child copies a part of the modules that it uses, which is no fault.
  void find_copying() {
    const Copying& copying = snapshot_.copying;
    const uint64_t bytes = copying.copied_bytes;
    if (bytes < std::clamp(copying.inherited_bytes / 4, kLeastCopiedBytes, kMuchCopiedBytes))
      return;
    const uint64_t duration_ns = minus_or_zero(copying.until_ns, copying.forked_ns);
    add(Code::kCopied, {static_cast<int64_t>(bytes), copying.until_epochs, duration_ns},
        sites_by_copying(process_));
  }

  // Libraries' own variables are outside the heap too, but the mappings leave those out.
  void find_mostly_outside(int64_t outside_bytes) {
    int64_t bytes = 0;
    for (const Mapping& mapping : snapshot_.outside_mappings()) bytes += mapping.resident_bytes;
    bytes = std::min(bytes, outside_bytes);
    if (bytes >= kLeastOutsideBytes && 2 * bytes > now_.kernel_bytes &&
        std::ranges::count(found_, Code::kGrowingOutside, &Finding::code) == 0) {
      add(Code::kMostlyOutside, {bytes});
    }
  }

  // A worker that has grown slowly dies in some message too, but that one is not to blame.
  void find_fatal_message() {
    const OpenMessage& message = snapshot_.open_messages[0];
    const bool has_grown = std::ranges::any_of(found_, &Finding::is_growth);
    if (message.growth_bytes < std::max(kLeastFatalBytes, has_grown ? now_.live_bytes / 4 : 0))
      return;
    add(Code::kDiedInMessage, {message.growth_bytes, 1}, sites_of_message(process_, message));
    found_.back().label = snapshot_.labels[message.label].text;
  }

  void find_cycles() {
    const epochalloc_stats stats = stats_of(snapshot_);
    const uint64_t bytes = std::min<uint64_t>(stats.collected_bytes, kMaxBlockBytes * 1024);
    if (stats.collections >= kFewestCollections && bytes >= kLeastCollectedBytes &&
        bytes / kLeastCollectedBytesPerEpoch >= stats.epochs_ended) {
      add(Code::kCycles, {static_cast<int64_t>(bytes)}, sites_by_garbage(process_));
    }
  }

  const Process& process_;
  const Snapshot& snapshot_ = process_.snapshot;
  const Point& now_ = snapshot_.history().back();
  int64_t fragmented_bytes_ = 0;
  std::vector<Finding> found_;
};

}  // namespace

std::vector<Finding> examine(const Process& process, uint64_t loaded_ns) {
  return Examination(process).run(loaded_ns);
}

epochalloc_stats stats_of(const Snapshot& snapshot) {
  epochalloc_stats stats;
  std::memcpy(&stats, snapshot.stats, sizeof stats);
  return stats;
}

// Tensors and Python objects that a library's call has made are the program's to keep or drop.
const Library* keeper_of(const Site& site) {
  if (site.main_domain() != Domain::kMalloc) return nullptr;
  const std::span frames = site.place.frames();
  for (const Frame& frame :
       frames.first(std::min<size_t>(frames.size(), site.place.stack().site + 1))) {
    for (const Library& library : kLibraries) {
      for (const std::string_view mark : library.marks) {
        if (!mark.empty() && contains(site.place.text(frame.file), mark)) return &library;
      }
    }
  }
  return nullptr;
}

}  // namespace epochalloc::diagnosis
