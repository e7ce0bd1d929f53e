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

// A file that outlives a process that is killed. It is open only while it is written, and is never
// mapped, so a full disk is an error and not a SIGBUS. The caller serialises all but remove().
class SnapshotFile {
 public:
  // Makes the file again if it was removed, emptied or replaced. Warns of the first failure.
  void write(const char* directory, const Slot& slot);
  // Async-signal-safe. It also removes what this process wrote before an exec.
  void remove(const char* directory) const;
  void forget_in_child();
  bool exists() const { return writes_ != 0; }

 private:
  bool is_intact(const Descriptor& file) const;
  // These return 0 or an errno.
  int try_write(const char* directory, const Slot& slot);
  int create(const char* directory, const Slot& slot);
  int write_slot(const Descriptor& file, const Slot& slot);

  Relaxed<uint64_t> start_ticks_;  // in the file's name; remove() reads it from any thread
  size_t writes_ = 0;
  uint64_t owner_ = 0;
  bool warned_ = false;
};

// Fills in the snapshot's `pid`, `start_ticks` and `program`.
void identify_process(Snapshot& snapshot);

}  // namespace epochalloc::records
