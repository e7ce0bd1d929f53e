#include "alloc/record/publisher.h"

#include <linux/memfd.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <utility>

#include "alloc/os/files.h"
#include "alloc/record/snapshot_file.h"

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

}  // namespace

void identify_process(Snapshot& snapshot) {
  const auto pid = static_cast<uint64_t>(getpid());
  if (std::exchange(snapshot.pid, pid) != pid || snapshot.start_ticks == 0) {
    snapshot.start_ticks = read_field("/proc/self/stat", kStatStartTicks);
    snapshot.parent_pid = getppid();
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
  if (!may_write_file(kSharedBytes)) return;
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

}  // namespace epochalloc::records
