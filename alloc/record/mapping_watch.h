// Measures the anonymous mappings that are not the heap's, and how each has grown.
#pragma once

#include "alloc/format/snapshot.h"
#include "alloc/os/page_table.h"
#include "alloc/pages/page_map.h"

namespace epochalloc::records {

// It reads /proc/self/maps, and /proc/self/pagemap for those mappings alone: systemd's
// @system-service filter kills a process that calls mincore. smaps walks the whole heap's page
// tables too, so it serves only a process that may not open pagemap, as after setuid.
// All zeros when new; the caller serialises it.
class MappingWatch {
 public:
  // Fills in the snapshot's mappings, `has_ucx` and `pools`. Growth is since a scan made between a
  // quarter and a half of `age_ns` into the process's life, or the nearest to that.
  void scan(Snapshot& snapshot, const PageMap& map, uint64_t age_ns);
  void forget() { scanned_ = false; }

 private:
  // The first entry sums all that were too small for one of their own, and the second all stacks.
  static constexpr size_t kStacksEntry = 1;
  static constexpr size_t kSummedEntries = 2;
  struct Scan {
    Mapping mappings[kMostMappings];
    size_t count;
    uint64_t age_ns;

    void add(const Mapping& mapping);
    int64_t resident_within(const Mapping& mapping) const;
  };

  // One of the kernel's mappings. `kind` is empty if it is of no interest.
  struct Area {
    Address start = 0;
    Address end = 0;
    std::string_view kind;
  };

  Area parse_area(std::string_view line, Snapshot& snapshot);
  void read_maps(Snapshot& snapshot, const PageMap& map, const PageTable& pagemap);
  void read_smaps(Snapshot& snapshot, const PageMap& map);
  Address next_boundary(const PageMap& map, Address start, Address end);
  template <typename Measure>
  void add_area(const Area& area, const PageMap& map, Measure measure);
  int64_t resident_bytes(const PageTable& pagemap, Address start, Address end);

  Scan current_ = {};
  Scan next_baseline_ = {};
  Scan baseline_ = {};
  Mapping run_ = {};  // still being extended by its neighbours
  Address own_block_end_ = 0;
  Address guard_end_ = 0;
  uint32_t stack_count_ = 0;
  bool scanned_ = false;
  // Kept off small thread stacks.
  char line_[2048] = {};
  PageEntry page_entries_[512] = {};
};

}  // namespace epochalloc::records
