// The snapshot that outlives a process that is killed.
#pragma once

#include <sys/resource.h>

#include "alloc/base/fixed_text.h"
#include "alloc/base/relaxed.h"
#include "alloc/base/settings.h"
#include "alloc/format/snapshot.h"
#include "alloc/os/descriptor.h"

namespace epochalloc::records {

using Path = FixedText<sizeof(Settings::snapshot_directory) + 64>;

// Passing the process's limit on the size of a file would raise SIGXFSZ.
inline bool may_write_file(size_t bytes) {
  rlimit limit{};
  return getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur >= bytes;
}

// The setting's directory, or else one of the user's own under /tmp. TMPDIR is not followed, as
// programs expect to find theirs empty, and the reader may have another.
Path snapshot_directory(const Settings& settings);

// Where a running process with the same settings keeps its snapshot.
Path snapshot_path(const Settings& settings, pid_t pid);

// The file is open only while it is written, and is never mapped, so a full disk is an error and
// not a SIGBUS. The caller serialises all but remove().
class SnapshotFile {
 public:
  // Makes the file again if it was removed, emptied or replaced. It warns of the first failure in
  // a directory that the user chose.
  void write(const Settings& settings, const Slot& slot);
  // Async-signal-safe. It also removes what this process wrote before an exec.
  void remove(const Settings& settings) const;
  void forget_in_child();
  bool exists() const { return writes_ != 0; }

 private:
  bool is_intact(const Descriptor& file) const;
  // These return 0 or an errno.
  int try_write(const Settings& settings, const Slot& slot);
  int create(const Path& path, const Slot& slot);
  int write_slot(const Descriptor& file, const Slot& slot);

  Relaxed<uint64_t> start_ticks_;  // in the file's name; remove() reads it from any thread
  size_t writes_ = 0;
  uint64_t owner_ = 0;
  bool warned_ = false;
};

}  // namespace epochalloc::records
