// Measures each kind of anonymous mapping that is not the heap's, and how it has grown.
#pragma once

#include <array>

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
  // Fills in the snapshot's mappings, `has_ucx`, `pools` and count of thread stacks. Growth is
  // since a scan made between a quarter and a half of the way to `progress`, or the nearest. The
  // first scan has none to compare with, so it puts `missed_bytes`, the growth since it fell due,
  // down to the largest kind.
  void scan(Snapshot& snapshot, const PageMap& map, uint64_t progress, int64_t missed_bytes);
  void forget() { scanned_ = false; }

 private:
  static constexpr size_t kKinds = 8;
  using Sizes = std::array<int64_t, kKinds>;

  struct Reading {
    Sizes sizes = {};
    uint64_t progress = 0;
  };

  // One of the kernel's mappings. It is empty if it is of no interest.
  struct Area {
    Address start = 0;
    Address end = 0;
    size_t kind = 0;
  };

  void move_baseline(Reading now, int64_t missed_bytes);
  Area parse_area(std::string_view line, Snapshot& snapshot);
  Address next_boundary(const PageMap& map, Address start, Address end);
  template <typename Measure>
  void add_area(Snapshot& snapshot, Area area, const PageMap& map, Measure measure);
  int64_t resident_bytes(const PageTable& pagemap, Address start, Address end);

  Sizes largest_ = {};
  Sizes baseline_ = {};
  Reading next_baseline_;
  Reading latest_;
  Address own_block_end_ = 0;
  Address guard_end_ = 0;
  bool scanned_ = false;
  // Kept off small thread stacks.
  char line_[2048] = {};
  PageEntry page_entries_[512] = {};
};

}  // namespace epochalloc::records
