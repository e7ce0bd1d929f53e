#include "alloc/os/footprint.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "alloc/base/chance.h"
#include "alloc/base/keep_errno.h"
#include "alloc/os/files.h"
#include "alloc/os/lines.h"
#include "alloc/os/page_table.h"

namespace epochalloc {
namespace {

constexpr uint64_t kLargestExactBytes = 512 * kMiB;
constexpr size_t kProbes = 8192;
constexpr size_t kFewestHits = 64;
constexpr size_t kSharedProbes = 128;

class ProcPath {
 public:
  ProcPath(pid_t pid, std::string_view file) {
    char* end = std::ranges::copy(std::string_view(pid == 0 ? "/proc/self" : "/proc/"), text_).out;
    if (pid != 0) end = std::to_chars(end, std::end(text_), pid).ptr;
    std::ranges::copy(file, end);
  }
  const char* text() const { return text_; }

 private:
  char text_[40] = {};
};

// A field of a file such as stat, counted from 0 after the program's name if it has one.
uint64_t read_field(const ProcPath& path, int index) {
  char buffer[1024];
  std::string_view text = read_file(path.text(), buffer);
  if (const size_t name_end = text.rfind(") "); name_end != std::string_view::npos) {
    text.remove_prefix(name_end + 2);
  }
  for (; index > 0; --index) take_field(text, ' ');
  return parse_count(take_field(text, ' ')).value_or(0);
}

std::optional<Footprint> ask_kernel(pid_t pid) {
  char buffer[256];
  Lines rollup(ProcPath(pid, "/smaps_rollup").text(), buffer);
  Footprint found;
  while (auto line = rollup.next()) {
    const std::string_view name = take_field(*line, ':');
    while (line->starts_with(' ')) line->remove_prefix(1);
    const uint64_t bytes = parse_count(take_field(*line, ' ')).value_or(0) * kKiB;
    if (name == "Pss") found.proportional_bytes = bytes;
    if (name == "Private_Clean" || name == "Private_Dirty") found.private_bytes += bytes;
  }
  return found.proportional_bytes != 0 ? std::optional(found) : std::nullopt;
}

template <class Visit>
void for_each_readable_mapping(pid_t pid, Visit visit) {
  char buffer[1024];
  Lines maps(ProcPath(pid, "/maps").text(), buffer);
  while (auto line = maps.next()) {
    const Address start = parse_address(take_field(*line, '-'));
    const Address end = parse_address(take_field(*line, ' '));
    if (line->starts_with('r')) visit(start, end);
  }
}

// Forked processes, of any generation, have their stacks at one address. `pid` itself is among
// them.
template <class Visit>
void for_each_relative(pid_t pid, Visit visit) {
  constexpr int kStackField = 25;
  const uint64_t stack = read_field({pid, "/stat"}, kStackField);
  for_each_entry("/proc", [&](const char* name) {
    const auto other = static_cast<pid_t>(parse_count(name).value_or(0));
    if (other != 0 && stack != 0 && read_field({other, "/stat"}, kStackField) == stack)
      visit(other);
  });
}

// The mean part of these shared pages that falls to one process. One that no relative has, such as
// a file's, is taken to have two owners.
double share_of(pid_t pid, std::span<const Address> pages) {
  if (pages.empty()) return 0;
  uint16_t owners[kSharedProbes] = {};
  for_each_relative(pid, [&](pid_t relative) {
    const PageTable table(ProcPath(relative, "/pagemap").text());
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
  const PageTable table(ProcPath(pid, "/pagemap").text());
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
    // Gaps vary, so that they cannot fall in step with the program's data.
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
  const KeepErrno keep;
  const uint64_t resident_bytes = read_field({pid, "/statm"}, 1) * PageTable::page_bytes();
  std::optional<Footprint> found;
  if (resident_bytes > kLargestExactBytes) found = estimate(pid, resident_bytes);
  if (!found) found = ask_kernel(pid);
  // gVisor has neither file.
  return found.value_or(Footprint{resident_bytes, resident_bytes});
}

}  // namespace epochalloc
