#include "alloc/diagnosis/sites.h"

#include <algorithm>
#include <functional>
#include <numeric>

namespace epochalloc::diagnosis {
namespace {

// A sample from later in the window than this may belong to a message in flight.
constexpr double kOldEnough = 0.98;

using SitesByKey = std::map<std::string, Site>;

Sites ranked(const SitesByKey& by_key) {
  Sites sites;
  for (const auto& [key, site] : by_key) {
    if (site.rank != 0) sites.push_back(site);
  }
  std::ranges::sort(sites, std::greater(), &Site::rank);
  return sites;
}

Sites as_growth(SitesByKey by_key) {
  for (auto& entry : by_key) entry.second.growth_bytes = entry.second.rank;
  return ranked(by_key);
}

// `score` says what a sample adds to the rank of its site.
SitesByKey gather(const Process& process, const std::function<uint64_t(const Sample&)>& score) {
  SitesByKey sites;
  std::vector<uint64_t> stack_ranks(kMostStacks);
  for (const Sample& sample : process.snapshot.live_samples()) {
    const Place place{&process, sample.stack};
    Site& site = sites.try_emplace(place.key(), Site{place}).first->second;
    const uint64_t points = score(sample);
    site.rank += points;
    site.live_bytes += sample.weight_bytes;
    if (sample.born_ns < process.snapshot.copying.forked_ns) {
      site.inherited_bytes += sample.weight_bytes;
    }
    site.domain_ranks[sample.domain] += points;
    site.label_ranks[process.snapshot.text(sample.label)] += points;
    stack_ranks[sample.stack] += points;
    if (stack_ranks[sample.stack] > stack_ranks[site.place.id]) site.place = place;
  }
  return sites;
}

// A block that realloc has made is young, but its contents are not.
bool was_born_in(const Sample& sample, uint64_t from_ns, uint64_t until_ns) {
  return sample.stack != kImportStack && sample.born_ns >= from_ns &&
         (sample.born_ns <= until_ns || sample.resized != 0);
}

// A full cache also holds blocks that were born in the window, but it held as much before. So a
// site's growth is at most its net gain since the mark.
SitesByKey gather_growth(const Process& process, const Window& window, double fraction) {
  const uint64_t from_ns = window.at(0).time_ns;
  const uint64_t until_ns = window.at(fraction).time_ns;
  SitesByKey sites = gather(process, [&](const Sample& sample) {
    return was_born_in(sample, from_ns, until_ns) ? sample.weight_bytes : 0;
  });
  std::map<std::string, uint64_t> marked_bytes;
  const size_t mark = mark_within(process.snapshot, window);
  for (StackId id = 0; id < kMostStacks && mark != kMarks; ++id) {
    const Place place{&process, id};
    if (const size_t kib = place.stack().marked_kib[mark]) marked_bytes[place.key()] += kib * kKiB;
  }
  for (auto& [key, site] : sites) {
    site.rank = std::min(site.rank, minus_or_zero(site.live_bytes, marked_bytes[key]));
    site.growth_bytes = site.rank;
  }
  return sites;
}

}  // namespace

std::string Place::key() const {
  if (stack().depth == 0) return std::to_string(id);
  const Frame& frame = stack().frames[stack().site];
  return std::string(text(frame.file)) + ':' + std::to_string(frame.position);
}

Domain Site::main_domain() const {
  return static_cast<Domain>(std::ranges::max_element(domain_ranks) - domain_ranks.begin());
}

std::pair<std::string, double> Site::main_label() const {
  std::pair<std::string, uint64_t> best;
  uint64_t total = 1;
  for (const auto& entry : label_ranks) {
    total += entry.second;
    if (entry.second > best.second) best = entry;
  }
  return {best.first, static_cast<double>(best.second) / static_cast<double>(total)};
}

uint64_t growth_of(const Sites& sites) {
  return std::transform_reduce(sites.begin(), sites.end(), uint64_t{0}, std::plus(),
                               std::mem_fn(&Site::growth_bytes));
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

Sites sites_by_live_bytes(const Process& process) {
  return ranked(gather(process, &Sample::weight_bytes));
}

Sites sites_by_growth(const Process& process, const Window& window, double fraction) {
  return ranked(gather_growth(process, window, fraction));
}

Sites sites_of_message(const Process& process, const OpenMessage& message) {
  const std::string_view label = process.snapshot.labels[message.label].text;
  return as_growth(gather(process, [&](const Sample& sample) {
    return process.snapshot.is_in(message, sample, label) ? sample.weight_bytes : 0;
  }));
}

Sites sites_by_garbage(const Process& process) {
  SitesByKey sites;
  for (StackId id = kFirstRealStack; id < kMostStacks; ++id) {
    const Place place{&process, id};
    if (const uint64_t bytes = process.snapshot.collected_bytes[id]) {
      sites.try_emplace(place.key(), Site{place}).first->second.rank += bytes;
    }
  }
  return ranked(sites);
}

Sites sites_by_copying(const Process& process) {
  return as_growth(gather(process, [](const Sample& sample) {
    return sample.weight_bytes / 8 * sample.copied_eighths;
  }));
}

Sites sites_by_pinning(const Process& process, const Window& window) {
  const uint64_t until_ns = window.at(kSettled).time_ns;
  return ranked(gather(process, [&](const Sample& sample) {
    const bool pins = sample.size < kPageBytes && was_born_in(sample, 0, until_ns);
    return pins ? sample.weight_bytes / std::max<size_t>(sample.size, kGranuleBytes) : 0;
  }));
}

// A site's growth goes to its oldest blocks, because a cache has replaced its own old ones.
std::vector<uint64_t> growth_of_samples(const Process& process) {
  const std::span samples = process.snapshot.live_samples();
  std::vector<uint64_t> growth(samples.size());
  const std::optional<Window> window = Window::widest(process.snapshot.history());
  if (!window) return growth;
  SitesByKey sites = gather_growth(process, *window, kOldEnough);
  std::multimap<uint64_t, const Sample*> by_age;
  for (const Sample& sample : samples) by_age.emplace(sample.born_ns, &sample);
  for (const auto& [born_ns, sample] : by_age) {
    if (!was_born_in(*sample, window->at(0).time_ns, window->at(kOldEnough).time_ns)) continue;
    uint64_t& left_bytes = sites[Place{&process, sample->stack}.key()].growth_bytes;
    left_bytes -= growth[sample - samples.data()] = std::min(left_bytes, sample->weight_bytes);
  }
  return growth;
}

}  // namespace epochalloc::diagnosis
