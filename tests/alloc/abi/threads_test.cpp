// Threads that come and go, and fork among them.
#include <pthread.h>

#include <latch>

#include "tests/alloc/support/busy_threads.h"

namespace epochalloc::test {
namespace {

void expect_empty_heap() {
  EXPECT_TRUE(eventually([] {
    purge();
    return stats().resident_bytes == stats().metadata_bytes;
  }));
  EXPECT_EQ(stats().live_bytes, 0U);
}

TEST(Threads, RaceWithTheIdleThreadAndLoseNothing) {
  IN_NEW_PROCESS("EPOCHALLOC_IDLE=1ms");
  for (int round = 0; round < 10; ++round) {
    const BusyThreads threads(3);
    for (int message = 0; message < 3; ++message) serve(2 * kMiB);
    stats();
  }
  expect_empty_heap();
}

TEST(Threads, BlocksOutliveTheirThreadAndAreFreedByAnother) {
  IN_NEW_PROCESS("EPOCHALLOC_IDLE=1h");
  for (const size_t size : {64, 4096, 1 << 20}) {
    Blocks blocks;
    std::thread([&] { blocks = make_many(4 * kMiB, size); }).join();
    purge();
    EXPECT_EQ(stats().live_bytes, 4 * kMiB);
    EXPECT_TRUE(all_intact(blocks));
    std::thread([&] { free_all(blocks); }).join();
  }
  expect_empty_heap();
}

pthread_key_t late_key;

// Sets its key again, so that it also runs after the heap's own handler.
void allocate_while_exiting(void* block) {
  thread_local int rounds = 0;
  epochalloc_free(block);
  serve(10 * kKiB);
  if (++rounds < 3) pthread_setspecific(late_key, epochalloc_malloc(100));
}

TEST(Threads, MayAllocateFromTheirExitHandlers) {
  IN_NEW_PROCESS();
  serve(kKiB);
  pthread_key_create(&late_key, allocate_while_exiting);
  for (int count = 0; count < 500; ++count) {
    std::thread([] { pthread_setspecific(late_key, epochalloc_malloc(100)); }).join();
  }
  expect_empty_heap();
  EXPECT_LT(stats().metadata_bytes, 700 * kKiB);
}

TEST(Threads, GiveBackWhatTheyFreeAfterTheHeapsOwnExitHandler) {
  IN_NEW_PROCESS("EPOCHALLOC_RETAIN=0", "EPOCHALLOC_IDLE=off");
  static Blocks blocks = make_many(32 * kMiB, 1000);
  pthread_key_create(&late_key, [](void* /*value*/) { free_all(blocks); });
  std::thread([] {
    epochalloc_free(epochalloc_malloc(1));
    pthread_setspecific(late_key, &blocks);
  }).join();
  EXPECT_LT(stats().resident_bytes, 3 * kMiB);
}

TEST(Threads, ThatExitInAnEpochDoNotPutReleaseOffForGood) {
  IN_NEW_PROCESS("EPOCHALLOC_RETAIN=0", "EPOCHALLOC_IDLE=off");
  std::thread([] {
    epochalloc_epoch_begin(0);
    free_all(make_many(16 * kMiB, kMiB));
  }).join();
  free_all(make_many(16 * kMiB, kMiB));
  EXPECT_LT(stats().cached_bytes, 2 * kMiB);
}

TEST(Threads, AreNeverCancelledInsideTheHeap) {
  IN_NEW_PROCESS("EPOCHALLOC_UNKNOWN=1");
  bool finished = false;
  std::thread([&] {
    pthread_cancel(pthread_self());
    for (int message = 0; message < 5; ++message) serve(8 * kMiB, kMiB);
    purge();
    stats();
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, nullptr);
    finished = true;
  }).join();
  EXPECT_TRUE(finished);
}

TEST(Fork, AChildKeepsTheBlocksOfLostThreadsAndGetsTheirCachesBack) {
  IN_NEW_PROCESS();
  Blocks blocks;
  std::latch made(1);
  std::latch done(1);
  const std::jthread lost([&] {
    free_all(make_many(kMiB, 3000));
    blocks = make_many(kMiB, 64);
    made.count_down();
    done.wait();
  });
  made.wait();
  EXPECT_TRUE(passes_in_child([&] {
    EXPECT_EQ(stats().live_bytes, kMiB);
    EXPECT_TRUE(all_intact(blocks));
    free_all(blocks);
    expect_empty_heap();
  }));
  EXPECT_TRUE(all_intact(blocks));
  done.count_down();
}

TEST(Fork, InsideAnEpochLetsBothSidesEndIt) {
  IN_NEW_PROCESS("EPOCHALLOC_RETAIN=0", "EPOCHALLOC_IDLE=1h");
  Epoch epoch;
  Blocks dying = make_many(8 * kMiB, 1024);
  const Blocks survivors = take_every(512, dying);
  const auto finish = [&] {
    free_all(dying);
    epoch.end();
    EXPECT_TRUE(all_intact(survivors));
    EXPECT_EQ(stats().live_bytes, survivors.size() * 1024);
    EXPECT_EQ(stats().cached_bytes, 0U);
  };
  EXPECT_TRUE(passes_in_child(finish));
  finish();
}

}  // namespace
}  // namespace epochalloc::test
