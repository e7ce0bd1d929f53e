#include "alloc/os/os.h"

#include <linux/futex.h>
#include <linux/membarrier.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>

#include "alloc/base/keep_errno.h"
#include "alloc/os/clocks.h"
#include "alloc/os/huge_page_mode.h"

namespace epochalloc {
namespace {

constexpr int kMadviseCold = 20;

bool advise(Extent extent, int advice) {
  const KeepErrno keep;
  return madvise(pointer_to(extent.start), extent.bytes, advice) == 0;
}

Address map_anonymous(size_t bytes, size_t alignment, int protection) {
  const KeepErrno keep;
  const size_t padding = minus_or_zero(alignment, static_cast<size_t>(getpagesize()));
  // This bypasses libc: a tracer that hooks mmap would record the range as the program's, and might
  // wait for a thread that needs the heap's lock.
  const long padded = syscall(SYS_mmap, 0L, bytes + padding, long{protection},
                              long{MAP_PRIVATE | MAP_ANONYMOUS}, -1L, 0L);
  if (padded == -1) return 0;
  const size_t before = padding != 0 ? round_up(padded, alignment) - padded : 0;
  const Address start = padded + before;
  if (before != 0) munmap(pointer_to(padded), before);
  if (before != padding) munmap(pointer_to(start + bytes), padding - before);
  return start;
}

// With huge pages set to "always", the kernel would make sparse or released ranges resident.
Address without_huge_pages(Extent extent) {
  if (extent.start != 0) advise(extent, MADV_NOHUGEPAGE);
  return extent.start;
}

long thread_faults() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_minflt;
}

bool membarrier(int command) { return syscall(SYS_membarrier, command, 0, 0) == 0; }

}  // namespace

size_t Os::page_bytes() { return static_cast<size_t>(getpagesize()); }

uint64_t Os::now_ns() { return precise_now_ns(); }

void Os::sleep_ns(uint64_t duration_ns) {
  const KeepErrno keep;
  timespec left{static_cast<time_t>(duration_ns / kSecondNs),
                static_cast<long>(duration_ns % kSecondNs)};
  // nanosleep() is a cancellation point, and the heap must not be one.
  while (syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &left, &left) != 0 && errno == EINTR) {
  }
}

Address Os::reserve(size_t bytes) {
  return without_huge_pages({map_anonymous(bytes, kChunkBytes, PROT_NONE), bytes});
}

bool Os::commit(Extent extent) {
  const KeepErrno keep;
  return mprotect(pointer_to(extent.start), extent.bytes, PROT_READ | PROT_WRITE) == 0;
}

Address Os::map(size_t bytes) { return without_huge_pages({Os::map_block(bytes, 0), bytes}); }

Address Os::map_block(size_t bytes, size_t alignment) {
  return map_anonymous(bytes, alignment, PROT_READ | PROT_WRITE);
}

void Os::unmap(Extent extent) {
  const KeepErrno keep;
  munmap(pointer_to(extent.start), extent.bytes);
}

// MREMAP_FIXED is never used, because a call that failed would leave its target range unmapped.
Address Os::remap(Extent extent, size_t bytes) {
  const KeepErrno keep;
  void* moved = mremap(pointer_to(extent.start), extent.bytes, bytes, MREMAP_MAYMOVE, nullptr);
  return moved == MAP_FAILED ? 0 : address_of(moved);
}

size_t Os::address_space_limit() {
  const KeepErrno keep;
  const auto bytes_of = [](auto resource) -> size_t {
    rlimit limit{};
    return getrlimit(resource, &limit) == 0 ? limit.rlim_cur : RLIM_INFINITY;
  };
  static_assert(RLIM_INFINITY == SIZE_MAX);
  return std::min(bytes_of(RLIMIT_AS), bytes_of(RLIMIT_DATA));
}

bool Os::release(Extent extent) { return advise(extent, MADV_DONTNEED); }

void Os::touch(Address page) { *pointer_to<volatile char>(page) = 0; }

// The program may have protected the page, so the kernel does the reading. FUTEX_CMP_REQUEUE with
// no waiters only compares a word with 0, and every sandbox allows futex.
Content Os::probe(Address page) {
  const KeepErrno keep;
  // An odd number of words, so that the samples fall on each field of any small record in turn.
  constexpr size_t kStepBytes = 61 * sizeof(uint32_t);
  const long faults = thread_faults();
  for (Address word = page; word < page + kPageBytes; word += kStepBytes) {
    if (syscall(SYS_futex, word, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0L, word, 0) < 0) {
      return errno == EAGAIN ? Content::kData : Content::kBlank;
    }
    if (word == page && thread_faults() != faults) return Content::kUntouched;
  }
  return Content::kBlank;
}

HugePageMode Os::huge_page_mode() {
  const KeepErrno keep;
  if (host_mode_.get() == kUnread) {
    // With larger base pages, a huge page exceeds a chunk. A parent process may have disabled them.
    const bool usable = page_bytes() == kPageBytes && prctl(PR_GET_THP_DISABLE, 0, 0, 0, 0) != 1;
    host_mode_.set(
        static_cast<uint8_t>(usable ? read_huge_page_mode("/sys/kernel/mm/transparent_hugepage")
                                    : HugePageMode::kNever));
  }
  return static_cast<HugePageMode>(host_mode_.get());
}

void Os::advise_huge(Extent extent, bool wanted) {
  advise(extent, wanted ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

void Os::split_huge(Address page) { advise({page, page_bytes()}, kMadviseCold); }

void Os::end_huge_pages(Extent extent) {
  const Address first = round_down(extent.start, kChunkBytes);
  advise_huge({first, round_up(extent.end(), kChunkBytes) - first}, false);
  if (extent.start != first) split_huge(round_down(extent.start, page_bytes()));
  if (extent.end() % kChunkBytes != 0) split_huge(round_down(extent.end() - 1, page_bytes()));
}

bool Os::barrier_all_threads() {
  const KeepErrno keep;
  return membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED) ||
         (membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) &&
          membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED));
}

bool is_mapped(Address address) {
  const KeepErrno keep;
  const Address page = round_down(address, static_cast<size_t>(getpagesize()));
  // msync() is a cancellation point, and free must not be one.
  return syscall(SYS_msync, page, 1, MS_ASYNC) == 0 || errno != ENOMEM;
}

}  // namespace epochalloc
