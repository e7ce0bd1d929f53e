// What a process hands to the diagnosis library when it is asked for the holders of its memory.
#pragma once

#include "alloc/format/snapshot.h"

namespace epochalloc {
class PageMap;
}

namespace epochalloc::records {

struct WalkRequest {
  Snapshot snapshot;
  Address blocks[kMostSamples];  // where each of the snapshot's samples is
  // Refreshes the samples and their addresses. The walk calls it once no object can change.
  void (*copy_samples)(WalkRequest& request);
  bool (*is_application)(std::string_view file);
  const PageMap* map;
  uint64_t longest_ns;
  size_t most_bytes;
  uint64_t since_ns;  // older samples are left out
  Walk walk;          // the answer
};

}  // namespace epochalloc::records
