// Measures how much of the heap that a forked child inherited it has copied, by writing to it.
#pragma once

#include "alloc/os/os.h"
#include "alloc/sampling/sampler.h"

namespace epochalloc::records {

// The page faults that needed no reading, of the process or of this thread, as bytes.
uint64_t faulted_bytes(int whose);

// All zeros when new; the caller serialises it.
class CopyWatch {
 public:
  void start_in_child(Snapshot& snapshot, pid_t parent_pid, uint64_t now_ns);
  // Each copy is a page fault, so a child that has few needs no scan.
  bool is_due(uint64_t now_ns, bool is_urgent) const;
  // Fills in the snapshot's `copying`, and each inherited sample's `copied_eighths`.
  void scan(Sampler& sampler, Os& os);

 private:
  pid_t parent_pid_ = 0;
  uint64_t scanned_fault_bytes_ = 0;
  uint64_t next_scan_ns_ = 0;
};

}  // namespace epochalloc::records
