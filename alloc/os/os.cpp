#include "alloc/os/os.h"

#include <linux/membarrier.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <ctime>

#include "alloc/base/keep_errno.h"
#include "alloc/os/clocks.h"
#include "alloc/os/files.h"

namespace epochalloc {
namespace {

// Older C libraries lack these names.
constexpr int kMadviseCold = 20;
constexpr int kMadvisePopulateWrite = 23;
constexpr int kRemapDontUnmap = 4;

bool advise(Extent extent, int advice) {
  const KeepErrno keep;
  return madvise(pointer_to(extent.start), extent.bytes, advice) == 0;
}

Address map_anonymous(size_t bytes, int protection) {
  const KeepErrno keep;
  // Not through libc: a tracer that hooks mmap would book the span as the program's, and may wait
  // for a thread that needs the heap's lock.
  const long start =
      syscall(SYS_mmap, 0L, bytes, long{protection}, long{MAP_PRIVATE | MAP_ANONYMOUS}, -1L, 0L);
  if (start == -1) return 0;
  // Hosts that run huge pages as "always" would otherwise fill sparse ranges and undo releases.
  advise({static_cast<Address>(start), bytes}, MADV_NOHUGEPAGE);
  return static_cast<Address>(start);
}

// Never to a fixed address: a call that then failed would leave a hole there.
Address remap_anywhere(Extent extent, size_t bytes, int flags) {
  const KeepErrno keep;
  void* moved =
      mremap(pointer_to(extent.start), extent.bytes, bytes, MREMAP_MAYMOVE | flags, nullptr);
  return moved == MAP_FAILED ? 0 : address_of(moved);
}

bool host_offers_huge_pages() {
  char text[64];
  constexpr std::string_view kNever = "[never]";
  const std::string_view mode = read_file("/sys/kernel/mm/transparent_hugepage/enabled", text);
  if (mode.empty() || mode.find(kNever) != std::string_view::npos) return false;
  return read_file("/sys/kernel/mm/transparent_hugepage/hugepages-2048kB/enabled", text)
             .find(kNever) == std::string_view::npos;
}

bool membarrier(int command) { return syscall(SYS_membarrier, command, 0, 0) == 0; }

}  // namespace

size_t Os::page_bytes() { return static_cast<size_t>(getpagesize()); }

uint64_t Os::now_ns() { return clock_ns(CLOCK_MONOTONIC); }

uint64_t Os::thread_cpu_ns() {
  const KeepErrno keep;
  return clock_ns(CLOCK_THREAD_CPUTIME_ID);
}

uint64_t Os::process_cpu_ns() {
  const KeepErrno keep;
  return clock_ns(CLOCK_PROCESS_CPUTIME_ID);
}

void Os::sleep_ns(uint64_t duration_ns) {
  const KeepErrno keep;
  timespec left{static_cast<time_t>(duration_ns / kSecondNs),
                static_cast<long>(duration_ns % kSecondNs)};
  // nanosleep() is a cancellation point, and the heap must not be one.
  while (syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &left, &left) != 0 && errno == EINTR) {
  }
}

Address Os::reserve(size_t bytes) {
  const Extent padded{map_anonymous(bytes + kChunkBytes, PROT_NONE), bytes + kChunkBytes};
  if (padded.start == 0) return 0;
  const Extent kept{round_up(padded.start, kChunkBytes), bytes};
  if (kept.start > padded.start) Os::unmap({padded.start, kept.start - padded.start});
  Os::unmap({kept.end(), padded.end() - kept.end()});
  return kept.start;
}

bool Os::commit(Extent extent) {
  const KeepErrno keep;
  return mprotect(pointer_to(extent.start), extent.bytes, PROT_READ | PROT_WRITE) == 0;
}

Address Os::map(size_t bytes) { return map_anonymous(bytes, PROT_READ | PROT_WRITE); }

void Os::unmap(Extent extent) {
  const KeepErrno keep;
  munmap(pointer_to(extent.start), extent.bytes);
}

Address Os::remap(Extent extent, size_t bytes) { return remap_anywhere(extent, bytes, 0); }

Address Os::move_out(Extent extent) {
  return remap_anywhere(extent, extent.bytes, kRemapDontUnmap);
}

bool Os::address_space_is_limited() {
  const KeepErrno keep;
  const auto is_set = [](auto resource) {
    rlimit limit{};
    return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
  };
  return is_set(RLIMIT_AS) || is_set(RLIMIT_DATA);
}

bool Os::release(Extent extent) { return advise(extent, MADV_DONTNEED); }

bool Os::populate(Extent extent) {
  const KeepErrno keep;
  if (can_populate_.get() == Answer::kNo) return false;
  const bool done = madvise(pointer_to(extent.start), extent.bytes, kMadvisePopulateWrite) == 0;
  // A kernel that knows the advice gives the same error for pages that cannot be written.
  if (can_populate_.get() == Answer::kUnknown && (done || errno == EINVAL)) {
    can_populate_.set(done ? Answer::kYes : Answer::kNo);
  }
  return done;
}

void Os::touch(Address page) { *pointer_to<volatile char>(page) = 0; }

bool Os::has_huge_pages() {
  const KeepErrno keep;
  if (host_has_huge_pages_.get() == Answer::kUnknown) {
    // With larger base pages, a huge page is larger than a chunk.
    const bool offered = page_bytes() == kPageBytes && host_offers_huge_pages();
    host_has_huge_pages_.set(offered ? Answer::kYes : Answer::kNo);
  }
  // A process may turn them off for itself at any time.
  return host_has_huge_pages_.get() == Answer::kYes && prctl(PR_GET_THP_DISABLE, 0, 0, 0, 0) != 1;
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
