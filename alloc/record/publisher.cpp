#include "alloc/record/publisher.h"

#include <linux/memfd.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "alloc/base/fixed_text.h"
#include "alloc/base/report.h"
#include "alloc/base/settings.h"
#include "alloc/os/files.h"

namespace epochalloc::records {
namespace {

// Clear of the standard descriptors and of those that scripts pick, yet inside the kernel's first
// table: growing that stalls a threaded process for milliseconds.
constexpr int kLowestDescriptor = 59;

// F_ADD_SEALS, and F_SEAL_SHRINK with F_SEAL_GROW. glibc names them only from 2.27.
constexpr int kAddSeals = 1033;
constexpr int kSealedSize = 0x2 | 0x4;

// After the slots comes one word, which a reader sets to ask for a walk.
constexpr size_t kSharedBytes = kPublishedBytes + sizeof(uint64_t);

// Passing the limit would raise SIGXFSZ.
bool size_is_allowed() {
  rlimit limit{};
  return getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur >= kSharedBytes;
}

// strerror may translate, and so allocate under a lock that this thread could already hold.
std::string_view reason_for(int error) {
  switch (error) {
    case ENOENT:
    case ENOTDIR:
      return "there is no such directory";
    case ENOSPC:
    case EDQUOT:
      return "it is full";
    case EFBIG:
      return "the limit on file size is too low";
    case EMFILE:
    case ENFILE:
      return "no descriptor is free";
    default:
      return "it is not writable";
  }
}

uint64_t own_start_ticks() { return read_field("/proc/self/stat", kStatStartTicks); }

// The start time tells apart processes that had the same PID, as those of a container all do.
struct SnapshotPath : FixedText<sizeof(Settings::snapshot_directory) + 64> {
  SnapshotPath(const char* directory, uint64_t pid, uint64_t start_ticks)
      : FixedText(directory, "/epochalloc-", pid, "-", start_ticks, ".snapshot") {}
  void unlink() const { syscall(SYS_unlinkat, AT_FDCWD, c_str(), 0); }
};

}  // namespace

void identify_process(Snapshot& snapshot) {
  const auto pid = static_cast<uint64_t>(getpid());
  if (std::exchange(snapshot.pid, pid) != pid || snapshot.start_ticks == 0) {
    snapshot.start_ticks = own_start_ticks();
  }
  // The file ends in a newline. If it cannot be read just now, what it said before still holds.
  const size_t length = read_file("/proc/self/comm", snapshot.program).size();
  if (length != 0) std::fill(snapshot.program + length - 1, std::end(snapshot.program), '\0');
}

bool SharedSlots::still_open() const {
  struct stat status {};
  return slots_ != nullptr && syscall(SYS_fstat, descriptor_, &status) == 0 &&
         status.st_dev == device_ && status.st_ino == inode_;
}

void SharedSlots::create() {
  if (slots_ != nullptr) munmap(slots_, kSharedBytes);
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
      syscall(SYS_fallocate, number, 0, off_t{0}, kSharedBytes) == 0 &&
      syscall(SYS_fcntl, number, kAddSeals, kSealedSize) == 0 &&
      syscall(SYS_fstat, number, &status) == 0) {
    mapping = mmap(nullptr, kSharedBytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE,
                   static_cast<int>(number), 0);
  }
  if (mapping == MAP_FAILED) {
    syscall(SYS_close, number);
    return;
  }
  madvise(mapping, kSharedBytes, MADV_DONTFORK);
  descriptor_ = number;
  device_ = status.st_dev;
  inode_ = status.st_ino;
  slots_ = static_cast<Slot*>(mapping);
}

Slot* SharedSlots::next() {
  if (!still_open()) create();
  return slots_ != nullptr ? &slots_[writes_++ % 2] : nullptr;
}

bool SharedSlots::take_question() {
  if (slots_ == nullptr) return false;
  auto* word = reinterpret_cast<uint64_t*>(slots_ + 2);
  return __atomic_exchange_n(word, 0, __ATOMIC_RELAXED) != 0;
}

void SharedSlots::forget_in_child() {
  if (still_open()) syscall(SYS_close, descriptor_);
  *this = {};
}

void SnapshotFile::write(const char* directory, const Slot& slot) {
  const int error = try_write(directory, slot);
  if (error == 0 || std::exchange(warned_, true)) return;
  warn({"cannot keep a snapshot in EPOCHALLOC_SNAPSHOT_DIR=", directory, ": ", reason_for(error)});
}

int SnapshotFile::try_write(const char* directory, const Slot& slot) {
  if (!size_is_allowed()) return EFBIG;
  if (writes_ != 0) {
    const SnapshotPath path(directory, slot.snapshot.pid, start_ticks_.get());
    const Descriptor file(path.c_str(), O_WRONLY | O_NOFOLLOW | O_NONBLOCK);
    // An error that may pass must not cost the snapshot that is there.
    if (!file.is_open() && errno != ENOENT && errno != ELOOP && errno != ENXIO) return errno;
    if (file.is_open() && is_intact(file)) return write_slot(file, slot);
    writes_ = 0;
  }
  return create(directory, slot);
}

// The directory may be shared, so only a file that this process made is written.
bool SnapshotFile::is_intact(const Descriptor& file) const {
  struct stat status {};
  return syscall(SYS_fstat, file.number(), &status) == 0 && S_ISREG(status.st_mode) &&
         status.st_uid == owner_ && std::cmp_greater_equal(status.st_size, sizeof(Slot));
}

int SnapshotFile::create(const char* directory, const Slot& slot) {
  start_ticks_.set(slot.snapshot.start_ticks);
  const SnapshotPath path(directory, slot.snapshot.pid, slot.snapshot.start_ticks);
  path.unlink();
  const Descriptor file(path.c_str(), O_WRONLY | O_CREAT | O_EXCL);
  if (!file.is_open()) return errno;
  struct stat status {};
  const int error =
      syscall(SYS_fstat, file.number(), &status) == 0 ? write_slot(file, slot) : errno;
  owner_ = status.st_uid;
  // A part of a snapshot is of no use, and takes room on a disk that is short of it.
  if (error != 0) path.unlink();
  return error;
}

// After a failure the same slot is written again, so the other stays whole.
int SnapshotFile::write_slot(const Descriptor& file, const Slot& slot) {
  const long written =
      syscall(SYS_pwrite64, file.number(), &slot, sizeof slot, writes_ % 2 * sizeof slot);
  if (written < 0) return errno;
  if (std::cmp_less(written, sizeof slot)) return ENOSPC;
  ++writes_;
  return 0;
}

void SnapshotFile::remove(const char* directory) const {
  // /proc may be out of reach by now, so it is asked only about a file from before an exec.
  const uint64_t known_ticks = start_ticks_.get();
  const uint64_t start_ticks = known_ticks != 0 ? known_ticks : own_start_ticks();
  SnapshotPath(directory, static_cast<uint64_t>(getpid()), start_ticks).unlink();
}

void SnapshotFile::forget_in_child() {
  writes_ = 0;
  start_ticks_.set(0);
}

}  // namespace epochalloc::records
