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
  // Makes the memfd, as yet with no pages, if there is none or the program has closed it. True if
  // it did. It takes the lowest free number for a moment, so only the program's threads may call
  // it.
  bool reserve();
  // The older slot, for the caller to fill and seal; null on failure, and before reserve().
  Slot* next();
  // Whether a reader has asked for a walk since the last call.
  bool take_question();
  // A forked child inherits the descriptor, but not the mapping.
  void forget_in_child();
  // Whether a slot has been handed out, of this memfd or an earlier one.
  bool exists() const { return exists_.get(); }

 private:
  bool still_open() const;
  bool populate();

  Slot* slots_ = nullptr;
  long descriptor_ = 0;
  uint64_t device_ = 0;
  uint64_t inode_ = 0;
  size_t writes_ = 0;
  Relaxed<bool> exists_;
};

// Fills in the snapshot's `pid`, `start_ticks` and `program`.
void identify_process(Snapshot& snapshot);

}  // namespace epochalloc::records
