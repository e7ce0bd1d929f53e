// Free memory goes back once it has been unused for the idle time.
#include "tests/alloc/support/test_heap.h"

namespace epochalloc::test {
namespace {

// With small blocks and with large ones.
class Idle : public testing::TestWithParam<size_t> {};
INSTANTIATE_TEST_SUITE_P(, Idle, testing::Values(1000, 1'000'000));

TEST_P(Idle, TheCacheGoesAfterTheIdleTimeAndNotBefore) {
  Settings settings;
  settings.idle_ns = 10 * kSecondNs;
  TestHeap heap(settings);
  settle(heap, 8 * kMiB, GetParam());
  heap.wait(6 * kSecondNs);
  EXPECT_GE(heap.ledger().cached_bytes, 6 * kMiB);
  heap.wait(4 * kSecondNs);
  EXPECT_LE(heap.os.resident_bytes(), heap.ledger().metadata_bytes);
  heap.wait(10 * kSecondNs);
  EXPECT_TRUE(heap.heap.scavenger().is_asleep());
}

enum class Afterwards : uint8_t { kWaits, kWorks, kWorksUnmarked, kWorksInOneEpoch };

TEST_P(Idle, NoFreeMemoryStaysForMoreThanAQuarterSecond) {
  for (const Afterwards then : {Afterwards::kWaits, Afterwards::kWorks, Afterwards::kWorksUnmarked,
                                Afterwards::kWorksInOneEpoch}) {
    for (const int messages : {3, 20, 40}) {
      TestHeap heap;
      heap.os.release_page_ns = 0;
      for (int message = 0; message < messages; ++message) heap.serve(16 * kMiB, GetParam());
      ASSERT_GE(heap.ledger().cached_bytes, 12 * kMiB);
      if (then == Afterwards::kWorksInOneEpoch) heap.begin_epoch();
      for (int step = 0; step < 24; ++step) {
        const auto epoch = then == Afterwards::kWorks ? heap.begin_epoch() : epochalloc_epoch{};
        if (then != Afterwards::kWaits) heap.free_all(heap.make_many(kMiB, GetParam()));
        heap.end_epoch(epoch);
        heap.wait(10 * kMillisecondNs);
      }
      EXPECT_LE(heap.os.resident_bytes(),
                then == Afterwards::kWaits ? heap.ledger().metadata_bytes : 2 * kMiB);
    }
  }
}

TEST_P(Idle, AWorkerThatIdlesBetweenMessagesHoldsOnlyWhatIsLive) {
  TestHeap heap;
  for (const size_t mib : {40, 3, 3, 24, 24, 8, 60}) {
    heap.serve(mib * kMiB, GetParam());
    heap.wait(250 * kMillisecondNs);
    EXPECT_LE(heap.os.resident_bytes(), kLittle) << mib;
  }
}

TEST_P(Idle, WithNoTimerPagesExpireAtTheEndOfAnEpoch) {
  Settings settings;
  settings.idle_ns.reset();
  TestHeap heap(settings);
  settle(heap, 16 * kMiB, GetParam());
  heap.wait(kSecondNs);
  EXPECT_GE(heap.ledger().cached_bytes, 12 * kMiB);
  heap.end_epoch(heap.begin_epoch());
  EXPECT_LE(heap.os.resident_bytes(), kLittle);
}

TEST_P(Idle, AnOpenEpochDoesNotHoldTheCache) {
  TestHeap heap;
  heap.begin_epoch();
  heap.free_all(heap.make_many(64 * kMiB, GetParam()));
  heap.wait(2 * kSecondNs);
  EXPECT_LE(heap.os.resident_bytes(), kLittle);
}

TEST_P(Idle, ATrickleOfDemandDoesNotHoldALargeCache) {
  TestHeap heap(retaining(kGiB));
  settle(heap, 16 * kMiB, GetParam());
  for (int beat = 0; beat < 50; ++beat) {
    heap.free(heap.make(40'000).data);
    heap.wait(100 * kMillisecondNs);
  }
  EXPECT_LE(heap.os.resident_bytes(), kLittle);
}

TEST_P(Idle, AProgramThatOnlyPollsComesToRest) {
  TestHeap heap;
  settle(heap, 8 * kMiB, GetParam());
  for (int poll = 0; poll < 5; ++poll) {
    heap.free(heap.make(100).data);
    heap.wait(600 * kMillisecondNs);
  }
  EXPECT_TRUE(heap.heap.scavenger().is_asleep());
}

TEST_P(Idle, SleepersGiveUpTheirPagesWhileOthersWork) {
  TestHeap heap(retaining(0));
  heap.wake();
  for (int count = 0; count < 16; ++count) {
    ThreadHeap* sleeper = heap.new_thread();
    heap.free_all(heap.make_many(1'000'000, GetParam(), Domain::kMalloc, sleeper), sleeper);
  }
  for (int beat = 0; beat < 8; ++beat) {
    heap.free(heap.make(200'000).data);
    heap.wait(40 * kMillisecondNs);
  }
  EXPECT_FALSE(heap.heap.scavenger().is_asleep());
  EXPECT_LE(heap.os.resident_bytes(), kLittle);
}

TEST_P(Idle, AWorkerThatMarksNoEpochsGetsItsMemoryBack) {
  TestHeap heap;
  for (int message = 0; message < 20; ++message) {
    heap.free_all(heap.make_many(8 * kMiB, GetParam()));
    heap.wait(20 * kMillisecondNs);
  }
  heap.wait(2 * kSecondNs);
  EXPECT_LE(heap.os.resident_bytes(), kLittle);
}

TEST_P(Idle, BlocksFreedWhileTheirThreadSleepsComeBack) {
  TestHeap heap;
  const Blocks blocks = heap.make_many(64 * kMiB, GetParam(), Domain::kMalloc, heap.new_thread());
  heap.wait(5 * kSecondNs);
  heap.free_all(blocks);
  heap.wait(2 * kSecondNs);
  EXPECT_LE(heap.os.resident_bytes(), kLittle);
}

}  // namespace
}  // namespace epochalloc::test
