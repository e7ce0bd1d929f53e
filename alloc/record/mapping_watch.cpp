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

// What to call a mapping that is memory and no file, by the start of its path. Names that a program
// chose are left out, because they may be its users' data.
constexpr std::string_view kKindNames[] = {"anonymous",
                                           kThreadStacks,
                                           "[heap]",
                                           "[stack]",
                                           "shared anonymous",
                                           "/dev/shm",
                                           "System V shared memory",
                                           "memfd"};
constexpr size_t kAnonymous = 0;
constexpr size_t kStacks = 1;
constexpr std::pair<std::string_view, size_t> kKindsByPath[] = {
    {"[anon:", kAnonymous}, {"[heap]", 2},    {"[stack]", 3}, {"/dev/zero", 4},
    {"[anon_shmem:", 4},    {"/dev/shm/", 5}, {"/SYSV", 6},   {"/memfd:", 7}};

}  // namespace

void MappingWatch::scan(Snapshot& snapshot, const PageMap& map, uint64_t progress,
                        int64_t missed_bytes) {
  snapshot.mapping_count = kKinds;
  std::fill_n(snapshot.mappings, kKinds, Mapping{});
  largest_ = {};
  own_block_end_ = guard_end_ = snapshot.counts.thread_stacks = 0;
  const PageTable pagemap;
  // A line that is too long to be read names a file, which is no loss.
  Lines lines(pagemap.is_open() ? "/proc/self/maps" : "/proc/self/smaps", line_);
  for (Area area; const auto line = lines.next();) {
    // In smaps, each line of maps is followed by figures such as "Rss:  8 kB".
    std::string_view rest = *line;
    const std::string_view name = take_field(rest, ' ');
    if (!name.ends_with(':')) area = parse_area(*line, snapshot);
    if (!pagemap.is_open() && name != "Rss:") continue;
    add_area(snapshot, area, map, [&](Address start, Address end) {
      if (pagemap.is_open()) return resident_bytes(pagemap, start, end);
      const double share =
          static_cast<double>(end - start) / static_cast<double>(area.end - area.start);
      return static_cast<int64_t>(static_cast<double>(parse_kib(rest)) * share);
    });
    area = {};
  }

  Sizes now;
  std::ranges::transform(snapshot.outside_mappings(), now.begin(), &Mapping::resident_bytes);
  move_baseline({now, progress}, missed_bytes);
  for (size_t kind = 0; kind < kKinds; ++kind) {
    snapshot.mappings[kind].growth_bytes = now[kind] - baseline_[kind];
    std::ranges::copy(kKindNames[kind], snapshot.mappings[kind].name);
  }
}

void MappingWatch::move_baseline(Reading now, int64_t missed_bytes) {
  if (!std::exchange(scanned_, true)) {
    int64_t& largest_bytes = *std::ranges::max_element(now.sizes);
    largest_bytes -= std::clamp<int64_t>(missed_bytes, 0, largest_bytes);
    baseline_ = (next_baseline_ = now).sizes;
  } else if (now.progress >= 2 * next_baseline_.progress) {
    // All that came before the latest scan was warming up, if that scan was in the first quarter.
    baseline_ = (now.progress >= 4 * latest_.progress ? latest_ : next_baseline_).sizes;
    next_baseline_ = now;
  }
  latest_ = now;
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
  size_t kind = line.empty() ? kAnonymous : kKinds;
  for (const auto& [path, its_kind] : kKindsByPath) {
    if (line.starts_with(path) && !line.starts_with("/memfd:epochalloc")) kind = its_kind;
  }
  if (kind == kAnonymous && start == guard_end_) kind = kStacks;
  if (kind == kAnonymous && !readable && end - start <= kLargestGuardBytes) guard_end_ = end;
  return readable && kind != kKinds ? Area{start, end, kind} : Area{};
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

// The kernel may have merged a part of the heap with its neighbours.
template <typename Measure>
void MappingWatch::add_area(Snapshot& snapshot, Area area, const PageMap& map, Measure measure) {
  Mapping& sum = snapshot.mappings[area.kind];
  for (Address start = area.start, stop = 0; start < area.end; start = stop) {
    stop = std::min(next_boundary(map, start, area.end), area.end);
    if (map.region(start) != nullptr || start < own_block_end_) continue;
    const int64_t bytes = measure(start, stop);
    sum.resident_bytes += bytes;
    if (area.kind == kStacks && start == area.start) ++snapshot.counts.thread_stacks;
    if (bytes <= largest_[area.kind]) continue;
    largest_[area.kind] = bytes;
    sum.start = start;
    sum.end = stop;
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
