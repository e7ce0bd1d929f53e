// Puts snapshots where other processes can read them. Every failure just leaves them unpublished.
#pragma once

#include "alloc/base/relaxed.h"
#include "alloc/format/snapshot.h"
#include "alloc/os/descriptor.h"

namespace epochalloc::records {

// A memfd, which readers find under /proc/PID/fd and which goes with the process however it ends.
// It is written through a mapping, never through its descriptor: the program may close that, and
// reuse its number, at any moment. All zeros when new; the caller serialises it.
class SharedSlots {
 public:
  // The older slot, for the caller to fill and seal; null on failure. Makes the memfd on first use,
  // and again if the program has closed it.
  Slot* next();
  // Whether a reader has asked for a walk since the last call.
  bool take_question();
  // A forked child inherits the descriptor, but not the mapping.
  void forget_in_child();
  bool exists() const { return peek(slots_) != nullptr; }

 private:
  bool still_open() const;
  void create();

  Slot* slots_ = nullptr;
  long descriptor_ = 0;
  uint64_t device_ = 0;
  uint64_t inode_ = 0;
  size_t writes_ = 0;
};

// Fills in the snapshot's `pid`, `start_ticks` and `program`.
void identify_process(Snapshot& snapshot);

}  // namespace epochalloc::records
