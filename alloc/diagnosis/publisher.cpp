#include "alloc/diagnosis/publisher.h"

#include <linux/memfd.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <utility>

#include "alloc/base/report.h"
#include "alloc/diagnosis/descriptor.h"
#include "alloc/os/files.h"
#include "alloc/settings/settings.h"

namespace epochalloc::diagnosis {
namespace {

// Clear of the standard descriptors and of those that scripts pick, yet inside the kernel's first
// table: growing that stalls a threaded process for milliseconds.
constexpr int kLowestDescriptor = 59;

// F_ADD_SEALS, and F_SEAL_SHRINK with F_SEAL_GROW. glibc names them only from 2.27.
constexpr int kAddSeals = 1033;
constexpr int kSealedSize = 0x2 | 0x4;

// Passing the limit would raise SIGXFSZ.
bool size_is_allowed() {
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur >= kPublishedBytes) return true;
  errno = EFBIG;
  return false;
}

struct Identity {
  uint64_t start_ticks = 0;
  char program[16] = {};
};

Identity read_identity() {
  constexpr int kFieldsFromNameToStart = 20;
  char buffer[512];
  std::string_view text = read_file("/proc/self/stat", buffer);
  const size_t opening = text.find('(');
  const size_t closing = text.rfind(')');
  Identity identity;
  if (closing == std::string_view::npos || opening >= closing) return identity;
  std::memcpy(identity.program, text.data() + opening + 1,
              std::min(closing - opening - 1, sizeof identity.program - 1));
  text.remove_prefix(closing);
  for (int field = 0; field < kFieldsFromNameToStart; ++field) {
    text.remove_prefix(text.find(' ') + 1);
  }
  std::from_chars(text.data(), text.data() + text.size(), identity.start_ticks);
  return identity;
}

// The start time tells apart processes that had the same PID, as those of a container all do.
class SnapshotPath {
 public:
  SnapshotPath(const char* directory, uint64_t pid, uint64_t start_ticks) {
    append(directory);
    append("/epochalloc-");
    end_ = std::to_chars(end_, std::end(text_), pid).ptr;
    append("-");
    end_ = std::to_chars(end_, std::end(text_), start_ticks).ptr;
    append(".snapshot");
  }
  const char* text() const { return text_; }

 private:
  void append(std::string_view part) { end_ = std::ranges::copy(part, end_).out; }

  char text_[sizeof(Settings::snapshot_directory) + 64] = {};
  char* end_ = text_;
};

}  // namespace

void identify_process(Snapshot& snapshot) {
  const Identity identity = read_identity();
  snapshot.pid = static_cast<uint64_t>(getpid());
  snapshot.start_ticks = identity.start_ticks;
  std::ranges::copy(identity.program, snapshot.program);
}

bool SharedSlots::still_open() const {
  struct stat status {};
  return slots_ != nullptr && syscall(SYS_fstat, descriptor_, &status) == 0 &&
         status.st_dev == device_ && status.st_ino == inode_;
}

void SharedSlots::create() {
  if (slots_ != nullptr) munmap(slots_, kPublishedBytes);
  *this = {};
  if (!size_is_allowed()) return;
  long number = -1;
  {
    // It may have taken the place of a closed standard descriptor, so it moves at once.
    const Descriptor first(
        syscall(SYS_memfd_create, "epochalloc-snapshot", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if (!first.is_open()) return;
    number = syscall(SYS_fcntl, first.number(), F_DUPFD_CLOEXEC, kLowestDescriptor);
    if (number < 0) number = syscall(SYS_fcntl, first.number(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  }
  if (number < 0) return;
  // With its pages allocated and its size sealed, no access to the mapping can raise SIGBUS.
  struct stat status {};
  void* mapping = MAP_FAILED;
  if (syscall(SYS_fchmod, number, 0600) == 0 &&
      syscall(SYS_fallocate, number, 0, off_t{0}, kPublishedBytes) == 0 &&
      syscall(SYS_fcntl, number, kAddSeals, kSealedSize) == 0 &&
      syscall(SYS_fstat, number, &status) == 0) {
    mapping = mmap(nullptr, kPublishedBytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE,
                   static_cast<int>(number), 0);
  }
  if (mapping == MAP_FAILED) {
    syscall(SYS_close, number);
    return;
  }
  madvise(mapping, kPublishedBytes, MADV_DONTFORK);
  descriptor_ = number;
  device_ = status.st_dev;
  inode_ = status.st_ino;
  slots_ = static_cast<Slot*>(mapping);
}

Slot* SharedSlots::next() {
  if (!still_open()) create();
  return slots_ != nullptr ? &slots_[writes_++ % 2] : nullptr;
}

void SharedSlots::forget_in_child() {
  if (still_open()) syscall(SYS_close, descriptor_);
  *this = {};
}

void SnapshotFile::write(const char* directory, const Slot& slot) {
  if (try_write(directory, slot) || warned_) return;
  warned_ = true;
  // strerror may translate, and so allocate under a lock that this thread could already hold.
  const int error = errno;
  const std::string_view why = error == ENOENT || error == ENOTDIR  ? "there is no such directory"
                               : error == ENOSPC || error == EDQUOT ? "it is full"
                               : error == EFBIG ? "the limit on file size is too low"
                                                : "it is not writable";
  warn({"cannot keep a snapshot in EPOCHALLOC_SNAPSHOT_DIR=", directory, ": ", why});
}

bool SnapshotFile::try_write(const char* directory, const Slot& slot) {
  if (!size_is_allowed()) return false;
  const SnapshotPath path(directory, slot.snapshot.pid, slot.snapshot.start_ticks);
  // The directory may be shared, so only a file that this process made is written.
  if (writes_ == 0) syscall(SYS_unlinkat, AT_FDCWD, path.text(), 0);
  const Descriptor file(path.text(),
                        O_WRONLY | O_NOFOLLOW | O_NONBLOCK | (writes_ == 0 ? O_CREAT | O_EXCL : 0));
  if (!file.is_open()) {
    // A file that somebody cleared away is made again next time, without complaint.
    return std::exchange(writes_, 0) != 0;
  }
  struct stat status {};
  if (syscall(SYS_fstat, file.number(), &status) != 0) return false;
  if (writes_ == 0) owner_ = status.st_uid;
  errno = EACCES;
  if (status.st_uid != owner_) return false;
  errno = ENOSPC;
  if (syscall(SYS_pwrite64, file.number(), &slot, sizeof slot, writes_ % 2 * sizeof slot) !=
      static_cast<long>(sizeof slot)) {
    return false;
  }
  ++writes_;
  return true;
}

void SnapshotFile::remove(const char* directory) {
  const SnapshotPath path(directory, static_cast<uint64_t>(getpid()), read_identity().start_ticks);
  syscall(SYS_unlinkat, AT_FDCWD, path.text(), 0);
}

}  // namespace epochalloc::diagnosis
