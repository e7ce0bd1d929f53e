// Measures the anonymous mappings that are not the heap's, and how each has grown.
#pragma once

#include "alloc/backend/page_map.h"
#include "alloc/profile/snapshot.h"

namespace epochalloc::profile {

// It reads /proc/self/maps and asks mincore about those mappings alone. smaps would walk the whole
// heap's page tables too, and stall a large worker. All zeros when new; the caller serialises it.
class MappingWatch {
 public:
  // Fills in the snapshot's mappings and `has_ucx`. Growth is since a scan made between a quarter
  // and a half of `age_ns` into the process's life, or the nearest to that.
  void scan(Snapshot& snapshot, const PageMap& map, uint64_t age_ns);
  void forget() { scanned_ = false; }

 private:
  // The first entry is the sum of all that were too small for one of their own.
  struct Scan {
    Mapping mappings[kMostMappings];
    size_t count;
    uint64_t age_ns;

    void add(const Mapping& mapping);
    int64_t resident_within(const Mapping& mapping) const;
  };

  void read_maps(Snapshot& snapshot, const PageMap& map);
  void read_line(std::string_view line, Snapshot& snapshot, const PageMap& map);
  int64_t resident_bytes(Address start, Address end);

  Scan current_ = {};
  Scan next_baseline_ = {};
  Scan baseline_ = {};
  Mapping run_ = {};  // still being extended by its neighbours
  bool scanned_ = false;
  // Kept off small thread stacks.
  char line_[2048] = {};
  unsigned char residency_[2048] = {};
};

}  // namespace epochalloc::profile
