#include "alloc/record/mapping_watch.h"

#include <algorithm>

#include "alloc/compat/ucx_watch.h"
#include "alloc/os/lines.h"

namespace epochalloc::records {
namespace {

// A mapping that would take more calls than this is measured from evenly spaced parts.
constexpr size_t kMostCallsPerMapping = 256;

// libc puts an inaccessible guard of at most this size just below each thread's stack.
constexpr size_t kLargestGuardBytes = 64 * kKiB;

constexpr std::pair<std::string_view, uint64_t> kPoolFiles[] = {
    {"/libarrow.so", kArrowPool},     {"/libarrow-", kArrowPool}, {"/_polars_runtime", kPolarsPool},
    {"/polars.abi3.so", kPolarsPool}, {"/_duckdb.", kDuckDbPool}, {"/duckdb.cpython", kDuckDbPool},
    {"/libduckdb", kDuckDbPool}};

// What to call a mapping that is memory and no file; otherwise nothing. Names that a program chose
// are left out, because they may be its users' data.
std::string_view kind_of(std::string_view path) {
  if (path.empty() || path.starts_with("[anon:")) return "anonymous";
  if (path == "[heap]") return "[heap]";
  if (path == "[stack]") return "[stack]";
  if (path.starts_with("/dev/zero") || path.starts_with("[anon_shmem:")) return "shared anonymous";
  if (path.starts_with("/dev/shm/")) return "/dev/shm";
  if (path.starts_with("/SYSV")) return "System V shared memory";
  if (path.starts_with("/memfd:") && !path.starts_with("/memfd:epochalloc")) return "memfd";
  return {};
}

void set_name(Mapping& mapping, std::string_view name) {
  std::ranges::fill(mapping.name, 0);
  std::ranges::copy(name, mapping.name);
}

}  // namespace

void MappingWatch::Scan::add(const Mapping& mapping) {
  if (mapping.resident_bytes == 0) return;
  if (count < kMostMappings) {
    mappings[count++] = mapping;
    return;
  }
  Mapping& smallest = *std::ranges::min_element(mappings + kSummedEntries, std::end(mappings), {},
                                                &Mapping::resident_bytes);
  mappings[0].resident_bytes += std::min(smallest.resident_bytes, mapping.resident_bytes);
  if (mapping.resident_bytes > smallest.resident_bytes) smallest = mapping;
}

// Mappings merge and split, so they are matched by address, as if each were evenly resident.
int64_t MappingWatch::Scan::resident_within(const Mapping& mapping) const {
  if (mapping.name == kThreadStacks) return mappings[kStacksEntry].resident_bytes;
  double bytes = 0;
  for (const Mapping& old : std::span(mappings, count).subspan(kSummedEntries)) {
    const size_t shared =
        minus_or_zero(std::min(old.end, mapping.end), std::max(old.start, mapping.start));
    bytes += static_cast<double>(old.resident_bytes) * static_cast<double>(shared) /
             static_cast<double>(old.end - old.start);
  }
  return static_cast<int64_t>(bytes);
}

void MappingWatch::scan(Snapshot& snapshot, const PageMap& map, uint64_t age_ns) {
  current_.count = kSummedEntries;
  current_.age_ns = age_ns;
  current_.mappings[0] = current_.mappings[kStacksEntry] = {};
  set_name(current_.mappings[kStacksEntry], kThreadStacks);
  set_name(current_.mappings[0], "smaller mappings");
  run_ = {};
  own_block_end_ = guard_end_ = stack_count_ = 0;
  if (const PageTable pagemap; pagemap.is_open()) {
    read_maps(snapshot, map, pagemap);
  } else {
    read_smaps(snapshot, map);
  }
  current_.add(run_);
  snapshot.counts.thread_stacks = stack_count_;

  if (!scanned_ || age_ns >= 2 * next_baseline_.age_ns) {
    baseline_ = scanned_ ? next_baseline_ : current_;
    next_baseline_ = current_;
    scanned_ = true;
  }
  // What cannot be matched to a mapping goes to the first entry, so that the sum is right.
  int64_t unmatched_bytes = 0;
  for (const Mapping& old : std::span(baseline_.mappings, baseline_.count)) {
    unmatched_bytes += old.resident_bytes;
  }
  for (size_t index = current_.count; index-- > 0;) {
    Mapping& mapping = snapshot.mappings[index] = current_.mappings[index];
    const int64_t before = index > 0 ? baseline_.resident_within(mapping) : unmatched_bytes;
    mapping.growth_bytes = mapping.resident_bytes - before;
    unmatched_bytes -= before;
  }
  snapshot.mapping_count = static_cast<uint32_t>(current_.count);
}

MappingWatch::Area MappingWatch::parse_area(std::string_view line, Snapshot& snapshot) {
  const Address start = parse_address(take_field(line, '-'));
  const Address end = parse_address(take_field(line, ' '));
  const bool readable = take_field(line, ' ').starts_with('r');
  for (int field = 0; field < 3; ++field) take_field(line, ' ');
  while (line.starts_with(' ')) line.remove_prefix(1);
  if (maps_ucx_hooks(line)) snapshot.has_ucx = 1;
  for (const auto& [file, pool] : kPoolFiles) {
    if (line.find(file) != std::string_view::npos) snapshot.pools |= pool;
  }
  const std::string_view kind = kind_of(line);
  const bool is_stack = kind == "anonymous" && start == guard_end_;
  if (!readable && kind == "anonymous" && end - start <= kLargestGuardBytes) guard_end_ = end;
  return readable ? Area{start, end, is_stack ? kThreadStacks : kind} : Area{};
}

void MappingWatch::read_maps(Snapshot& snapshot, const PageMap& map, const PageTable& pagemap) {
  // A line that is too long to be read names a file, which is no loss.
  Lines maps("/proc/self/maps", line_);
  while (const auto line = maps.next()) {
    add_area(parse_area(*line, snapshot), map,
             [&](Address start, Address end) { return resident_bytes(pagemap, start, end); });
  }
}

// Each line of maps is followed here by figures such as "Rss:  8 kB".
void MappingWatch::read_smaps(Snapshot& snapshot, const PageMap& map) {
  Lines smaps("/proc/self/smaps", line_);
  Area area;
  while (const auto line = smaps.next()) {
    std::string_view rest = *line;
    const std::string_view name = take_field(rest, ' ');
    if (!name.ends_with(':')) area = parse_area(*line, snapshot);
    if (name != "Rss:") continue;
    while (rest.starts_with(' ')) rest.remove_prefix(1);
    const auto bytes = static_cast<double>(parse_count(take_field(rest, ' ')).value_or(0) * kKiB);
    add_area(area, map, [&](Address start, Address end) {
      const double share =
          static_cast<double>(end - start) / static_cast<double>(area.end - area.start);
      return static_cast<int64_t>(bytes * share);
    });
    // The next figure may be that of a mapping whose line was too long to be read.
    area = {};
  }
}

// Where the heap's memory begins or ends, after `start`. The program may have split a block's own
// mapping into several of the kernel's, so the end of that block is remembered.
Address MappingWatch::next_boundary(const PageMap& map, Address start, Address end) {
  const auto is_block = [&](Address page) { return map.tag(page).kind() == Tag::Kind::kMapping; };
  if (const Tag tag = map.tag(start); tag.kind() == Tag::Kind::kMapping) {
    own_block_end_ = round_up(start + tag.run_pages() * kPageBytes + 1, PageTable::page_bytes());
  }
  if (start < own_block_end_) return own_block_end_;
  const bool in_region = map.region(start) != nullptr;
  Address stop = start;
  while (stop < end && (map.region(stop) != nullptr) == in_region &&
         (stop == start || !is_block(stop))) {
    const bool may_have_blocks = !in_region && map.was_own(stop);
    stop = round_up(stop + 1, may_have_blocks ? PageTable::page_bytes() : kChunkBytes);
  }
  return stop;
}

template <typename Measure>
void MappingWatch::add_area(const Area& area, const PageMap& map, Measure measure) {
  auto [start, end, kind] = area;
  if (kind.empty()) return;

  // The kernel may have merged a part of the heap with its neighbours.
  while (start < end) {
    const Address stop = std::min(next_boundary(map, start, end), end);
    const bool is_outside = map.region(start) == nullptr && start >= own_block_end_;
    if (is_outside && kind == kThreadStacks) {
      current_.mappings[kStacksEntry].resident_bytes += measure(start, stop);
      stack_count_ += start == area.start ? 1 : 0;
    } else if (is_outside) {
      if (run_.end != start || run_.name != kind) {
        current_.add(run_);
        run_ = {start, start, 0, 0, {}};
        set_name(run_, kind);
      }
      run_.end = stop;
      run_.resident_bytes += measure(start, stop);
    }
    start = stop;
  }
}

int64_t MappingWatch::resident_bytes(const PageTable& pagemap, Address start, Address end) {
  const auto page_bytes = PageTable::page_bytes();
  const size_t call_bytes = std::size(page_entries_) * page_bytes;
  const size_t stride = (end - start) / call_bytes / kMostCallsPerMapping + 1;
  size_t pages = 0;
  for (; start < end; start += stride * call_bytes) {
    const size_t wanted = std::min(call_bytes, end - start) / page_bytes;
    const std::span entries = pagemap.read(start, std::span(page_entries_, wanted));
    pages += static_cast<size_t>(std::ranges::count_if(entries, &PageEntry::is_present));
  }
  return static_cast<int64_t>(pages * stride * page_bytes);
}

}  // namespace epochalloc::records
