// Merges what is found in each process of a service into one diagnosis.
#include <algorithm>
#include <functional>

#include "alloc/diagnosis/findings.h"

namespace epochalloc::diagnosis {
namespace {

constexpr size_t kMostSites = 8;
// A smaller holder is a few samples, which chance has put there.
constexpr uint64_t kLeastHolderBytes = 2 * kMiB;
constexpr uint64_t kLeastHolderDivisor = 50;
constexpr uint64_t kLeastCountGrowth = 16;

// Adds `item` to the entry that has the same key, or else appends it.
template <class Item, class Key, class Add>
void merge(std::vector<Item>& items, const Item& item, Key key, Add add) {
  const auto same = std::ranges::find(items, std::invoke(key, item), key);
  same == items.end() ? items.push_back(item) : add(*same, item);
}

// Children share what they have inherited, so that counts once.
void add_site(Site& sum, const Site& site) {
  sum.live_bytes += site.live_bytes - std::min(site.inherited_bytes, sum.inherited_bytes);
  sum.inherited_bytes = std::max(sum.inherited_bytes, site.inherited_bytes);
  sum.rank += site.rank;
  sum.growth_bytes += site.growth_bytes;
  for (size_t domain = 0; domain < kDomainCount; ++domain) {
    sum.domain_ranks[domain] += site.domain_ranks[domain];
  }
  for (const auto& [label, rank] : site.label_ranks) sum.label_ranks[label] += rank;
}

void add_finding(Finding& sum, const Finding& finding) {
  sum.bytes += finding.bytes;
  sum.messages += finding.messages;
  sum.bytes_per_minute += finding.bytes_per_minute;
  sum.processes.push_back(finding.processes[0]);
  for (const Site& site : finding.sites) {
    merge(
        sum.sites, site, [](const Site& each) { return each.place.key(); }, add_site);
  }
}

std::vector<Finding> merged_findings(std::span<const Process> processes) {
  uint64_t first_fork_ns = UINT64_MAX;
  for (const Process& process : processes.subspan(1)) {
    first_fork_ns = std::min(first_fork_ns, process.snapshot.history().front().time_ns);
  }
  std::vector<Finding> findings;
  const auto key = [](const Finding& finding) { return std::pair(finding.code, finding.label); };
  for (const Process& process : processes) {
    const bool is_parent = &process == processes.data() && processes.size() > 1;
    for (const Finding& finding : examine(process, is_parent ? first_fork_ns : 0)) {
      merge(findings, finding, key, add_finding);
    }
  }
  // Of growth inside and outside the heap, the greater is the more urgent.
  std::ranges::sort(findings, {}, [](const Finding& finding) {
    return std::pair(finding.code == Code::kGrowingOutside ? Code::kLeak : finding.code,
                     -finding.bytes);
  });
  std::erase_if(findings, [first = findings[0].code](const Finding& finding) {
    return finding.code != first &&
           (finding.code == Code::kSteady || finding.code == Code::kUnknown);
  });
  for (Finding& finding : findings) {
    std::ranges::sort(finding.sites, std::greater(), [&](const Site& site) {
      return finding.code == Code::kSteady ? site.live_bytes : site.rank;
    });
    finding.sites.resize(std::min(finding.sites.size(), kMostSites));
  }
  return findings;
}

Held held_of(const Process& process, size_t index, const Sites& sites) {
  const Holder& holder = process.snapshot.walk.holders[index];
  const HolderDetail& detail = process.snapshot.walk.details[index];
  const Place place{&process, holder.stack};
  const auto same =
      std::ranges::find(sites, place.key(), [](auto& site) { return site.place.key(); });
  Site site = same != sites.end() ? *same : Site{};
  site.place = place;
  site.live_bytes = holder.live_bytes;
  site.inherited_bytes = std::min(detail.inherited_bytes, holder.live_bytes);
  site.growth_bytes = holder.growth_bytes;
  site.rank = kMostHolders - index;
  return {holder.path, site, detail.objects, detail.type, detail.owner};
}

std::vector<Held> merged_holders(std::span<const Process* const> walked, bool is_growing) {
  // A path may end in a size, which differs between processes. Native code has no path at all.
  const auto key = [](const Held& held) {
    return held.path == kHeldByNativeCode ? held.site.place.key()
                                          : held.path.substr(0, held.path.find(", a view"));
  };
  std::vector<Held> holders;
  for (const Process* process : walked) {
    const Sites sites = sites_by_live_bytes(*process);
    for (size_t index = 0; index < process->snapshot.walk.holder_count; ++index) {
      merge(holders, held_of(*process, index, sites), key, [](Held& sum, const Held& held) {
        const bool is_inherited = 2 * held.site.inherited_bytes > held.site.live_bytes;
        sum.objects =
            is_inherited ? std::max(sum.objects, held.objects) : sum.objects + held.objects;
        add_site(sum.site, held.site);
      });
    }
  }
  // One process has ranked its holders already.
  if (walked.size() > 1) {
    std::ranges::sort(holders, std::greater(), [&](const Held& held) {
      return std::pair(is_growing ? held.site.growth_bytes : 0, held.site.live_bytes);
    });
  }
  if (holders.empty()) return holders;
  const uint64_t first_bytes = holders[0].site.live_bytes;
  const uint64_t least_bytes = std::max(kLeastHolderBytes, first_bytes / kLeastHolderDivisor);
  std::erase_if(holders, [&](const Held& held) {
    return held.site.live_bytes < std::min(least_bytes, first_bytes) && held.site.growth_bytes == 0;
  });
  holders.resize(std::min(holders.size(), kMostHolders));
  return holders;
}

void add_count(std::vector<Count>& counts, const Count& count) {
  merge(counts, count, &Count::name, [](Count& sum, const Count& more) {
    sum.count += more.count;
    sum.growth += more.growth;
  });
}

void add_counts_of(const Snapshot& snapshot, std::vector<Count>& counts) {
  const std::optional<Window> window = Window::widest(snapshot.history());
  const size_t mark = window ? mark_within(snapshot, *window) : kMarks;
  for (const auto& [name, field] : {std::pair("threads", &Counts::threads),
                                    {"thread stacks", &Counts::thread_stacks},
                                    {"descriptors", &Counts::descriptors}}) {
    const uint64_t count = snapshot.counts.*field;
    const uint64_t growth =
        mark != kMarks ? minus_or_zero(count, snapshot.marked_counts[mark].*field) : 0;
    if (growth >= std::max(kLeastCountGrowth, count / 5)) add_count(counts, {name, count, growth});
  }
}

std::vector<Mapping> blamed_mappings(const std::vector<Finding>& findings, bool is_growing) {
  std::vector<Mapping> mappings;
  for (const Finding& finding : findings) {
    if (finding.code != Code::kGrowingOutside && finding.code != Code::kMostlyOutside) continue;
    for (const Process* process : finding.processes) {
      for (const Mapping& mapping : process->snapshot.outside_mappings()) {
        const int64_t bytes = finding.is_growth() ? mapping.growth_bytes : mapping.resident_bytes;
        if (bytes > 0) mappings.push_back(mapping);
      }
    }
  }
  std::ranges::sort(mappings, std::greater(), [&](const Mapping& mapping) {
    return is_growing ? mapping.growth_bytes : mapping.resident_bytes;
  });
  return mappings;
}

}  // namespace

Diagnosis diagnose(std::span<const Process> processes, std::span<const Process* const> walked) {
  Diagnosis result{processes, merged_findings(processes), {}, {}, {}};
  const bool is_growing = result.findings[0].is_growth();
  result.holders = merged_holders(walked, is_growing);
  for (const Process& process : processes) add_counts_of(process.snapshot, result.counts);
  for (const Process* process : walked) {
    const uint64_t tasks = process->snapshot.walk.tasks;
    if (is_growing && tasks >= kLeastCountGrowth)
      add_count(result.counts, {"asyncio tasks", tasks});
  }
  if (const Held* held = result.holders.data();
      is_growing && !result.holders.empty() && held->objects > 1 && held->owner.empty()) {
    const double share = static_cast<double>(held->site.growth_bytes) /
                         static_cast<double>(held->site.live_bytes + 1);
    const auto growth =
        static_cast<uint32_t>(std::min(share, 1.0) * static_cast<uint32_t>(held->objects));
    result.counts.push_back({held->type + " objects", held->objects, growth});
  }
  result.mappings = blamed_mappings(result.findings, is_growing);
  return result;
}

}  // namespace epochalloc::diagnosis
