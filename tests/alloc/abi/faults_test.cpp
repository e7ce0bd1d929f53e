// A host that limits, locks or refuses.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>

#include "tests/alloc/support/busy_threads.h"

namespace epochalloc::test {
namespace {

constexpr size_t kHeadroom = 256 * kMiB;

// As ulimit -v and ulimit -d set them.
class Limit : public testing::TestWithParam<int> {
 protected:
  static void impose() {
    const size_t bytes = status_bytes(GetParam() == RLIMIT_AS ? "VmSize" : "VmData") + kHeadroom;
    const rlimit limit{bytes, bytes};
    ASSERT_EQ(setrlimit(static_cast<decltype(RLIMIT_AS)>(GetParam()), &limit), 0);
  }
};
INSTANTIATE_TEST_SUITE_P(, Limit, testing::Values(RLIMIT_AS, RLIMIT_DATA));

TEST_P(Limit, MostOfItCanBeUsedAndTheProcessCarriesOn) {
  IN_NEW_PROCESS();
  impose();
  for (const size_t size : {200, 3'000'000, 20'000, 100'000'000}) {
    void* newest = nullptr;
    size_t total = 0;
    errno = 0;
    while (void* block = epochalloc_malloc(size)) {
      *static_cast<void**>(block) = std::exchange(newest, block);
      total += size;
    }
    const int error = errno;
    while (newest != nullptr) epochalloc_free(std::exchange(newest, *static_cast<void**>(newest)));
    EXPECT_EQ(error, ENOMEM);
    EXPECT_GE(total, kHeadroom * 2 / 3) << size;
  }
  EXPECT_TRUE(eventually([] { return stats().live_bytes == 0; }));
}

TEST_P(Limit, AFailedReallocLeavesTheBlock) {
  IN_NEW_PROCESS();
  impose();
  const Block block = make_many(kMiB, kMiB).front();
  EXPECT_EQ(error_of(epochalloc_realloc(block.data, 2 * kHeadroom)), ENOMEM);
  EXPECT_TRUE(block.intact());
}

TEST_P(Limit, WhatWasFreedIsThereForTheProgramsOwnMappings) {
  IN_NEW_PROCESS();
  impose();
  constexpr size_t kMost = kHeadroom * 3 / 4;
  serve(kMost, kMost);
  purge();
  EXPECT_NE(mmap(nullptr, kMost, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
            MAP_FAILED);
}

void expect_clean_calloc(size_t size) {
  void* block = epochalloc_calloc(1, size);
  EXPECT_TRUE(holds_only(block, size, 0));
  epochalloc_free(filled(block, size).data);
}

TEST(MemoryLimit, IsKeptWhenOnlyReallocGrowsTheHeap) {
  IN_NEW_PROCESS("EPOCHALLOC_LIMIT=300M", "EPOCHALLOC_RETAIN=1G", "EPOCHALLOC_IDLE=off");
  void* block = epochalloc_malloc(kMiB);
  free_all(make_many(100 * kMiB, 50'000));
  ASSERT_GT(status_bytes("RssAnon"), 90 * kMiB);
  size_t size = 220 * kMiB;
  EXPECT_TRUE(eventually([&] {
    size += kPageBytes;
    block = std::memset(epochalloc_realloc(block, size), 1, size);
    return status_bytes("RssAnon") < 280 * kMiB;
  }));
}

TEST(LockedMemory, StaysInTheLedgerAndIsZeroedForCalloc) {
  IN_NEW_PROCESS("EPOCHALLOC_IDLE=1h");
  // The first block of this size is unmapped when it is freed.
  serve(4 * kMiB, 4 * kMiB);
  const Block block = make_many(4 * kMiB, 4 * kMiB).front();
  ASSERT_EQ(mlock(static_cast<char*>(block.data) + kMiB, 64 * kKiB), 0);
  errno = EDOM;
  epochalloc_free(block.data);
  purge();
  EXPECT_EQ(errno, EDOM);
  EXPECT_GE(stats().cached_bytes, 64 * kKiB);
  for (int round = 0; round < 2; ++round) expect_clean_calloc(block.size);

  munlockall();
  purge();
  EXPECT_EQ(stats().cached_bytes, 0U);
}

TEST(LockedMemory, TheWholeProcessMayBeLocked) {
  IN_NEW_PROCESS("EPOCHALLOC_RETAIN=0", "EPOCHALLOC_IDLE=1h");
  if (geteuid() != 0) GTEST_SKIP() << "locking this much needs root";
  const size_t before = status_bytes("RssAnon");
  ASSERT_EQ(mlockall(MCL_FUTURE), 0);
  for (int message = 0; message < 5; ++message) {
    serve(4 * kMiB);
    expect_clean_calloc(4 * kMiB);
  }
  EXPECT_EQ(stats().live_bytes, 0U);
  EXPECT_LT(status_bytes("RssAnon"), before + 32 * kMiB);
}

// Sandboxes refuse these. Without openat there is no /proc and no /sys.
class Refused : public testing::TestWithParam<long> {};
INSTANTIATE_TEST_SUITE_P(, Refused,
                         testing::Values(SYS_madvise, SYS_membarrier, SYS_openat, SYS_prctl,
                                         SYS_tgkill));

TEST_P(Refused, TheHeapWorksWithoutTheCall) {
  IN_NEW_PROCESS();
  refuse_system_calls({GetParam()}, EPERM);
  {
    const BusyThreads threads(2);
    for (int message = 0; message < 5; ++message) {
      serve(8 * kMiB, message % 2 == 0 ? 1000 : kMiB);
      expect_clean_calloc(3 * kMiB);
      EXPECT_TRUE(passes_in_child([] { serve(kMiB); }));
    }
  }
  EXPECT_TRUE(eventually([] { return stats().live_bytes == 0; }));
  if (GetParam() == SYS_openat) {
    EXPECT_EQ(stats().outside_bytes, 0U);
  }
}

TEST(Warning, ToAPipeThatNobodyReadsIsHarmless) {
  IN_NEW_PROCESS("EPOCHALLOC_UNKNOWN=1");
  std::signal(SIGPIPE, SIG_DFL);
  int ends[2];
  ASSERT_EQ(pipe(ends), 0);
  close(ends[0]);
  dup2(ends[1], STDERR_FILENO);
  EXPECT_TRUE(all_intact(make_many(kKiB, 64)));
}

TEST(Warning, PastTheLimitOnFileSizeIsHarmless) {
  IN_NEW_PROCESS("EPOCHALLOC_UNKNOWN=1");
  EXPECT_TRUE(passes_in_child([] {
    std::signal(SIGXFSZ, SIG_DFL);
    const rlimit nothing{0, 0};
    ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &nothing), 0);
    EXPECT_TRUE(all_intact(make_many(kKiB, 64)));
  }));
}

TEST(ClosedDescriptors, NothingIsLeftOpenInTheirPlace) {
  IN_NEW_PROCESS("EPOCHALLOC_UNKNOWN=1", "EPOCHALLOC_IDLE=1h");
  for (int descriptor = 0; descriptor < 3; ++descriptor) close(descriptor);
  warm_up();
  serve(16 * kMiB, 4 * kMiB);
  EXPECT_GT(stats().resident_bytes, 0U);
  for (int descriptor = 0; descriptor < 3; ++descriptor) {
    EXPECT_TRUE(eventually([&] { return fcntl(descriptor, F_GETFD) == -1; }));
  }
}

}  // namespace
}  // namespace epochalloc::test
