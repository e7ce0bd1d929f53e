#include "alloc/record/publisher.h"

#include <linux/memfd.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <csignal>
#include <new>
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

bool SharedSlots::reserve() {
  if (still_open() || !may_write_file(kSharedBytes)) return false;
  long number = -1;
  {
    // It may have taken the place of a closed standard descriptor, so it moves at once.
    const Descriptor first(
        syscall(SYS_memfd_create, "epochalloc-snapshot", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if (!first.is_open()) return false;
    number = syscall(SYS_fcntl, first.number(), F_DUPFD_CLOEXEC, kLowestDescriptor);
    if (number < 0) number = syscall(SYS_fcntl, first.number(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  }
  if (number < 0) return false;
  struct stat status {};
  void* mapping = MAP_FAILED;
  if (syscall(SYS_fchmod, number, 0600) == 0 && syscall(SYS_ftruncate, number, kSharedBytes) == 0 &&
      syscall(SYS_fcntl, number, kAddSeals, kSealedSize) == 0 &&
      syscall(SYS_fstat, number, &status) == 0) {
    mapping = mmap(nullptr, kSharedBytes, PROT_READ | PROT_WRITE, MAP_SHARED,
                   static_cast<int>(number), 0);
  }
  if (mapping == MAP_FAILED) {
    syscall(SYS_close, number);
    return false;
  }
  madvise(mapping, kSharedBytes, MADV_DONTFORK);
  if (slots_ != nullptr) munmap(slots_, kSharedBytes);
  descriptor_ = number;
  device_ = status.st_dev;
  inode_ = status.st_ino;
  slots_ = static_cast<Slot*>(mapping);
  writes_ = 0;
  return true;
}

// With its pages allocated and its size sealed, no access to the mapping can raise SIGBUS. So the
// kernel makes the first write to each page, and reports a failure as EFAULT.
bool SharedSlots::populate() {
  for (size_t offset = 0; offset < kSharedBytes; offset += kPageBytes) {
    auto* word = pointer_to<uint64_t>(address_of(slots_) + offset);
    if (syscall(SYS_rt_sigprocmask, SIG_BLOCK, nullptr, word, sizeof *word) != 0) return false;
    *word = 0;
  }
  return true;
}

Slot* SharedSlots::next() {
  if (slots_ == nullptr || (writes_ == 0 && !populate())) return nullptr;
  exists_.set(true);
  return &slots_[writes_++ % 2];
}

bool SharedSlots::take_question() {
  if (writes_ == 0) return false;
  auto* word = reinterpret_cast<uint64_t*>(slots_ + 2);
  return __atomic_exchange_n(word, 0, __ATOMIC_RELAXED) != 0;
}

void SharedSlots::forget_in_child() {
  if (still_open()) syscall(SYS_close, descriptor_);
  new (this) SharedSlots;
}

}  // namespace epochalloc::records
