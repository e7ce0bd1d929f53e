#include "alloc/os/footprint.h"

#include "alloc/base/chance.h"
#include "alloc/base/fixed_text.h"
#include "alloc/os/files.h"
#include "alloc/os/lines.h"
#include "alloc/os/page_table.h"

namespace epochalloc {
namespace {

constexpr uint64_t kLargestExactBytes = 512 * kMiB;
constexpr size_t kProbes = 8192;
constexpr size_t kFewestHits = 64;
constexpr size_t kSharedProbes = 128;

FixedText<40> proc_path(pid_t pid, std::string_view file) {
  return pid == 0 ? FixedText<40>("/proc/self", file) : FixedText<40>("/proc/", pid, file);
}

Footprint ask_kernel(pid_t pid) {
  const auto [proportional, clean, dirty] = sum_fields(proc_path(pid, "/smaps_rollup").c_str(),
                                                       {"Pss", "Private_Clean", "Private_Dirty"});
  return {clean + dirty, proportional};
}

template <class Visit>
void for_each_readable_mapping(pid_t pid, Visit visit) {
  char buffer[1024];
  Lines maps(proc_path(pid, "/maps").c_str(), buffer);
  while (auto line = maps.next()) {
    const Address start = parse_address(take_field(*line, '-'));
    const Address end = parse_address(take_field(*line, ' '));
    if (line->starts_with('r')) visit(start, end);
  }
}

// Visits `pid` and the processes related to it by fork, which all have the same stack address.
template <class Visit>
void for_each_relative(pid_t pid, Visit visit) {
  const uint64_t stack = read_field(proc_path(pid, "/stat").c_str(), kStatStack);
  for_each_entry("/proc", [&](const char* name) {
    const auto other = static_cast<pid_t>(parse_count(name).value_or(0));
    if (other != 0 && stack != 0 &&
        read_field(proc_path(other, "/stat").c_str(), kStatStack) == stack)
      visit(other);
  });
}

// The mean fraction of these shared pages that is charged to one process. A page that no forked
// relative shares, such as a page of a library, is assumed to have two owners.
double share_of(pid_t pid, std::span<const Address> pages) {
  if (pages.empty()) return 0;
  uint16_t owners[kSharedProbes] = {};
  for_each_relative(pid, [&](pid_t relative) {
    const PageTable table(proc_path(relative, "/pagemap").c_str());
    for (size_t index = 0; index < pages.size(); ++index) {
      if (table.at(pages[index]).is_shared()) ++owners[index];
    }
  });
  double sum = 0;
  for (size_t index = 0; index < pages.size(); ++index)
    sum += 1.0 / std::max<int>(owners[index], 2);
  return sum / static_cast<double>(pages.size());
}

std::optional<Footprint> estimate(pid_t pid, uint64_t resident_bytes) {
  const PageTable table(proc_path(pid, "/pagemap").c_str());
  if (!table.is_open()) return std::nullopt;
  uint64_t mapped_bytes = 0;
  for_each_readable_mapping(pid, [&](Address start, Address end) { mapped_bytes += end - start; });
  const uint64_t stride = mapped_bytes / kProbes + 1;

  uint64_t random = 1;
  uint64_t skipped = 0;
  size_t privates = 0;
  size_t shareds = 0;
  Address shared_pages[kSharedProbes];
  for_each_readable_mapping(pid, [&](Address start, Address end) {
    // The stride is randomised, so that it cannot line up with a pattern in the program's data.
    for (start += skipped; start < end; start += stride / 2 + next_random(random) % stride) {
      const PageEntry entry = table.at(start);
      privates += entry.is_private() ? 1 : 0;
      if (!entry.is_shared()) continue;
      const size_t place = ++shareds <= kSharedProbes ? shareds - 1 : next_random(random) % shareds;
      if (place < kSharedProbes) shared_pages[place] = start;
    }
    skipped = start - end;
  });
  if (privates + shareds < kFewestHits) return std::nullopt;

  const uint64_t private_bytes = resident_bytes * privates / (privates + shareds);
  const double share = share_of(pid, {shared_pages, std::min(shareds, kSharedProbes)});
  const auto shared_bytes = static_cast<double>(resident_bytes - private_bytes);
  return Footprint{private_bytes, private_bytes + static_cast<uint64_t>(shared_bytes * share)};
}

}  // namespace

Footprint measure_footprint(pid_t pid) {
  const uint64_t resident_bytes =
      read_field(proc_path(pid, "/statm").c_str(), 1) * PageTable::page_bytes();
  std::optional<Footprint> found;
  if (resident_bytes > kLargestExactBytes)
    found = with_files([&] { return estimate(pid, resident_bytes); });
  if (!found) found = ask_kernel(pid);
  // gVisor has neither pagemap nor smaps_rollup, so there all resident memory counts as private.
  return found->proportional_bytes != 0 ? *found : Footprint{resident_bytes, resident_bytes};
}

}  // namespace epochalloc
