// Answers the questions that a process asks about itself through the core library.
#include <algorithm>

#include "alloc/diagnosis/costs.h"
#include "alloc/diagnosis/wording.h"
#include "alloc/format/library.h"

using namespace epochalloc;
using namespace epochalloc::diagnosis;

namespace {

// By Code. A process that asks about itself has not died, so it never gets the first.
constexpr epochalloc_verdict kVerdicts[] = {
    EPOCHALLOC_VERDICT_UNKNOWN,  EPOCHALLOC_VERDICT_LEAK,          EPOCHALLOC_VERDICT_OUTSIDE,
    EPOCHALLOC_VERDICT_SAWTOOTH, EPOCHALLOC_VERDICT_FILLING,       EPOCHALLOC_VERDICT_FILLING,
    EPOCHALLOC_VERDICT_COPIED,   EPOCHALLOC_VERDICT_FRAGMENTATION, EPOCHALLOC_VERDICT_CACHE,
    EPOCHALLOC_VERDICT_OUTSIDE,  EPOCHALLOC_VERDICT_STEADY,        EPOCHALLOC_VERDICT_UNKNOWN};

// `out` is all zeros, so its last byte terminates it.
void copy(std::string_view text, std::span<char> out) { text.copy(out.data(), out.size() - 1); }

void fill_site(epochalloc_site& out, const Site& site, Symbols& symbols) {
  const Location location = symbols.site_of(site.place);
  const Frame& frame = site.place.stack().frames[site.place.stack().site];
  const bool is_native = site.place.stack().native != 0;
  copy(is_native ? site.place.text(frame.file) : location.file, out.file);
  copy(is_native ? location.symbol : location.function, out.function);
  copy(site.main_label().first, out.label);
  (is_native ? out.offset : out.line) = frame.position;
  out.live_bytes = site.live_bytes;
  out.growth_bytes = site.growth_bytes;
  std::ranges::copy(split_of(site), out.domain_bytes);
}

}  // namespace

bool epochalloc_diagnosis_fill(const Snapshot& snapshot, epochalloc_diagnosis& out) try {
  const Process process{snapshot, snapshot.pid};
  const Diagnosis result = diagnose({&process, 1});
  const Finding& first = result.findings[0];
  Symbols symbols(Symbols::Depth::kFunctions);
  out.verdict = kVerdicts[static_cast<size_t>(first.code)];
  out.growth_bytes_per_message = first.bytes_per_message();
  out.growth_bytes_per_minute = first.bytes_per_minute;
  for (const Site& site : first.sites) fill_site(out.sites[out.site_count++], site, symbols);
  copy(Wording{result, symbols, std::nullopt}.text(), out.text);
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

size_t epochalloc_diagnosis_fill_costs(const Snapshot& snapshot,
                                       std::span<epochalloc_cost> out) try {
  const Process process{snapshot};
  const std::vector costs = costs_of({&process, 1});
  Symbols symbols(Symbols::Depth::kFunctions);
  for (size_t index = 0; index < std::min(costs.size(), out.size()); ++index) {
    const Cost& cost = costs[index];
    epochalloc_cost& entry = out[index] = {{},
                                           cost.sums.messages,
                                           cost.quantile(0.5),
                                           cost.quantile(0.99),
                                           cost.sums.max_peak_bytes,
                                           cost.sums.approximate_messages,
                                           cost.sums.failed_messages,
                                           0,
                                           {}};
    copy(cost.label, entry.label);
    for (; entry.site_count < std::min(cost.sites.size(), std::size(entry.sites));
         ++entry.site_count) {
      fill_site(entry.sites[entry.site_count], cost.sites[entry.site_count], symbols);
    }
  }
  return costs.size();
} catch (const std::bad_alloc&) {
  return 0;
}

bool epochalloc_diagnosis_is_leak(const Snapshot& snapshot) try {
  return std::ranges::count(examine({snapshot}), Code::kLeak, &Finding::code) != 0;
} catch (const std::bad_alloc&) {
  return false;
}
