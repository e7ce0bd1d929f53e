// Release with no call from the program, and the thread that does it.
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <latch>
#include <thread>

#include "tests/alloc/support/process.h"

namespace epochalloc::test {
namespace {

// The kernel's figure, less what the process began with.
class Growth {
 public:
  size_t bytes() const { return minus_or_zero(status_bytes("RssAnon"), start_); }
  bool goes_away() const {
    return eventually([this] { return bytes() < 4 * kMiB; });
  }

 private:
  size_t start_ = status_bytes("RssAnon");
};

TEST(Kernel, AgreesWithTheLedger) {
  IN_NEW_PROCESS("EPOCHALLOC_HUGE_PAGES=0");
  const Growth growth;
  const size_t outside = stats().outside_bytes;
  const Blocks large = make_many(64 * kMiB, kMiB);
  Blocks small = make_many(64 * kMiB, 4096);
  free_all(take_every(2, small));
  EXPECT_EQ(stats().live_bytes, 96 * kMiB);
  EXPECT_NEAR(stats().resident_bytes, growth.bytes(), 3 * kMiB);
  EXPECT_NEAR(stats().outside_bytes, outside, 3 * kMiB);

  const Block foreign = filled(std::malloc(32 * kMiB), 32 * kMiB);
  EXPECT_NEAR(stats().outside_bytes, outside + foreign.size, 3 * kMiB);
}

TEST(Idle, TheCacheAndTheThreadGoAfterQuietEveryTime) {
  IN_NEW_PROCESS("EPOCHALLOC_IDLE=200ms");
  const Growth growth;
  for (int burst = 0; burst < 3; ++burst) {
    warm_up(16 * kMiB);
    EXPECT_TRUE(growth.goes_away());
    EXPECT_TRUE(eventually([] { return thread_count() == 1 && stats().cached_bytes == 0; }));
  }
}

TEST(Idle, OneHugeMessageGoesWhileTheNextFetchBlocks) {
  IN_NEW_PROCESS("EPOCHALLOC_IDLE=200ms");
  const Growth growth;
  for (const size_t size : {4000, 64'000'000}) {
    Blocks message;
    {
      const Epoch epoch;
      message = make_many(128'000'000, size);
    }
    // As a loop variable does, the message dies only once the next epoch has begun.
    const Epoch fetching;
    free_all(message);
    EXPECT_TRUE(growth.goes_away()) << growth.bytes();
  }
}

TEST(Idle, BlocksFreedWhileTheirThreadSleepsComeBack) {
  IN_NEW_PROCESS("EPOCHALLOC_IDLE=200ms");
  const Growth growth;
  Blocks blocks;
  std::latch made(1);
  std::latch done(1);
  const std::jthread sleeper([&] {
    const Epoch epoch;
    // Some of these stay in the sleeper's own heap.
    for (size_t size = 1000; size < 16'000; size += 500) free_all(make_many(kMiB, size));
    blocks = make_many(64 * kMiB, 2000);
    made.count_down();
    done.wait();
  });
  made.wait();
  free_all(blocks);
  EXPECT_TRUE(growth.goes_away()) << growth.bytes();
  done.count_down();
}

TEST(Idle, AForkedChildAndItsParentEachReleaseTheirOwn) {
  IN_NEW_PROCESS("EPOCHALLOC_IDLE=200ms");
  const Growth growth;
  const auto shrinks_then_works_and_shrinks = [&] {
    EXPECT_TRUE(growth.goes_away());
    warm_up(16 * kMiB);
    EXPECT_TRUE(growth.goes_away());
  };
  warm_up(16 * kMiB);
  EXPECT_TRUE(passes_in_child(shrinks_then_works_and_shrinks));
  shrinks_then_works_and_shrinks();
}

TEST(IdleThread, IsNeverStartedInASmallProgram) {
  IN_NEW_PROCESS("EPOCHALLOC_IDLE=1h");
  for (int round = 0; round < 1000; ++round) free_all(make_many(100 * kKiB, 100));
  serve(100 * kKiB);
  EXPECT_EQ(thread_count(), 1U);
}

TEST(IdleThread, IsNeverStartedWhenIdleReleaseIsOff) {
  IN_NEW_PROCESS("EPOCHALLOC_IDLE=off");
  warm_up();
  EXPECT_EQ(thread_count(), 1U);
}

// Python counts threads at this point, and warns if there are two.
TEST(IdleThread, IsGoneWhenForkReturns) {
  IN_NEW_PROCESS("EPOCHALLOC_IDLE=1h");
  for (int round = 0; round < 5; ++round) {
    warm_up();
    ASSERT_EQ(thread_count(), 3U);
    EXPECT_TRUE(passes_in_child([] { EXPECT_EQ(thread_count(), 1U); }));
    EXPECT_EQ(thread_count(), 1U);
  }
}

TEST(IdleThread, TakesNoSignalThatIsMeantForTheProgram) {
  IN_NEW_PROCESS("EPOCHALLOC_IDLE=1h");
  warm_up();
  sigset_t blocked;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
  kill(getpid(), SIGTERM);
  EXPECT_EQ(sigwaitinfo(&blocked, nullptr), SIGTERM);
}

TEST(IdleThread, WithoutItMemoryStillComesBack) {
  IN_NEW_PROCESS();
  const Growth growth;
  refuse_system_calls({SYS_clone, SYS_clone3}, EAGAIN);
  for (int message = 0; message < 10; ++message) {
    serve(16 * kMiB);
    EXPECT_LT(growth.bytes(), 4 * kMiB);
  }
  EXPECT_EQ(thread_count(), 1U);
}

void end_empty_epochs_with_no_system_call() {
  Epoch().end();
  forbid_system_calls();
  for (int count = 0; count < 1000; ++count) Epoch().end();
  _exit(0);
}

TEST(EmptyEpoch, MakesNoSystemCallAtRest) {
  IN_NEW_PROCESS();
  serve(10 * kKiB);
  end_empty_epochs_with_no_system_call();
}

TEST(EmptyEpoch, MakesNoSystemCallWithAWarmCache) {
  IN_NEW_PROCESS("EPOCHALLOC_IDLE=1h");
  warm_up();
  end_empty_epochs_with_no_system_call();
}

TEST(EmptyEpoch, MakesNoSystemCallWhereThreadsAreRefused) {
  IN_NEW_PROCESS();
  refuse_system_calls({SYS_clone, SYS_clone3}, EAGAIN);
  for (int message = 0; message < 3; ++message) serve(8 * kMiB);
  end_empty_epochs_with_no_system_call();
}

}  // namespace
}  // namespace epochalloc::test
