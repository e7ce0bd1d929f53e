// When memory goes back to the kernel, and in what ranges.
#include <random>

#include "tests/alloc/support/test_heap.h"

namespace epochalloc::test {
namespace {

// What a heap may hold beyond its blocks and still count as having released its cache.
constexpr size_t kLittle = 2 * kMiB;

class Ranges : public testing::TestWithParam<size_t> {};
INSTANTIATE_TEST_SUITE_P(, Ranges, os_page_sizes());

TEST_P(Ranges, NeighboursAreReleasedTogether) {
  TestHeap heap(retaining(0), GetParam());
  heap.serve(16 * kMiB, 256);
  EXPECT_LE(heap.os.resident_bytes(), 4 * GetParam() + heap.ledger().metadata_bytes);
  // Page by page, it would take 4096.
  EXPECT_LE(heap.os.take_releases().size(), 64U);
}

TEST_P(Ranges, EveryOsPageWithoutASurvivorIsReleased) {
  const size_t os_page_bytes = GetParam();
  TestHeap heap(retaining(0), os_page_bytes);
  const auto epoch = heap.begin_epoch();
  Blocks dying = heap.make_many(16 * kMiB, 1024);
  const Blocks survivors = take_every(257, dying);
  heap.free_all(dying);
  heap.end_epoch(epoch);

  EXPECT_TRUE(all_intact(survivors));
  EXPECT_EQ(heap.ledger().cached_bytes, 0U);
  const size_t record_pages = pages_for(heap.ledger().metadata_bytes);
  EXPECT_LE(heap.os.resident_bytes(), (survivors.size() + record_pages) * os_page_bytes);
}

// A message frees its large blocks, and then makes as much in small ones.
size_t peak_of_a_change_in_size(const Settings& settings) {
  TestHeap heap(settings);
  heap.serve(8 * kMiB, kMiB);
  heap.wait(kSecondNs / 2);
  const auto epoch = heap.begin_epoch();
  heap.free_all(heap.make_many(32 * kMiB, kMiB));
  heap.free_all(heap.make_many(32 * kMiB, 1000));
  const size_t resident_bytes = heap.os.resident_bytes();
  heap.end_epoch(epoch);
  return std::max<size_t>(resident_bytes, heap.ledger().peak_resident_bytes);
}

TEST(Peak, CachedPagesAddToItOnlyWithinAFixedBudget) {
  EXPECT_LE(peak_of_a_change_in_size({}), 42 * kMiB);
  EXPECT_LE(peak_of_a_change_in_size(retaining(0)), 42 * kMiB);
  EXPECT_LE(peak_of_a_change_in_size(retaining(4 * kMiB)), 42 * kMiB);
  EXPECT_GE(peak_of_a_change_in_size(retaining(128 * kMiB)), 64 * kMiB);
}

TEST(Peak, IsNotRaisedByPagesThatAreKeptForReuse) {
  TestHeap heap;
  for (int round = 0; round < 4; ++round) {
    heap.serve(48 * kMiB, kMiB);
    heap.serve(48 * kMiB, 1000);
  }
  EXPECT_LE(heap.ledger().peak_resident_bytes, 62 * kMiB);
}

// With small blocks and with large ones.
class Budget : public testing::TestWithParam<size_t> {};
INSTANTIATE_TEST_SUITE_P(, Budget, testing::Values(1000, 1'000'000));

void settle(TestHeap& heap, size_t total_bytes, size_t size) {
  for (int message = 0; message < 40; ++message) heap.serve(total_bytes, size);
}

TEST_P(Budget, ASteadyWorkingSetStaysWarm) {
  TestHeap heap;
  settle(heap, 8 * kMiB, GetParam());
  heap.os.take_releases();
  for (int message = 0; message < 10; ++message) heap.serve(8 * kMiB, GetParam());
  EXPECT_EQ(heap.os.take_releases().size(), 0U);
  EXPECT_GE(heap.ledger().cached_bytes, 6 * kMiB);
  EXPECT_LE(heap.ledger().cached_bytes, 12 * kMiB);
}

TEST_P(Budget, ALoneSpikeGoesAtOnce) {
  TestHeap heap;
  settle(heap, 2 * kMiB, GetParam());
  const auto epoch = heap.begin_epoch();
  heap.free_all(heap.make_many(64 * kMiB, GetParam()));
  heap.end_epoch(epoch);
  EXPECT_LE(heap.os.resident_bytes(), 8 * kMiB + kLittle);
}

TEST_P(Budget, ABurstIsKeptOnlyIfItCameBackWithinTheIdleTime) {
  for (const uint64_t gap_ms : {100, 300}) {
    TestHeap heap;
    for (int burst = 0; burst < 3; ++burst) {
      heap.wait(gap_ms * kMillisecondNs);
      heap.serve(32 * kMiB, GetParam());
    }
    EXPECT_EQ(heap.ledger().cached_bytes > 16 * kMiB, gap_ms == 100) << gap_ms;
  }
}

TEST_P(Budget, ABurstThatSpansManyRegionsIsKeptFromItsSecondTime) {
  TestHeap heap;
  heap.os.release_page_ns = 0;
  for (int burst = 0; burst < 2; ++burst) heap.serve(150 * kMiB, GetParam());
  EXPECT_GE(heap.ledger().cached_bytes, 140 * kMiB);
}

// Eight messages, each in its own thread, all hold their blocks before the first of them ends.
class SideBySide {
 public:
  SideBySide(TestHeap& heap, size_t size) : heap_(heap), size_(size) {
    for (ThreadHeap*& thread : threads_) thread = heap.new_thread();
  }

  void serve(size_t each_bytes, uint64_t between_ends_ns = 0) {
    std::vector<std::pair<epochalloc_epoch, Blocks>> messages;
    for (ThreadHeap* thread : threads_) {
      const auto epoch = heap_.begin_epoch(thread);
      messages.emplace_back(epoch, heap_.make_many(each_bytes, size_, Domain::kMalloc, thread));
    }
    for (size_t index = 0; index < threads_.size(); ++index) {
      heap_.free_all(messages[index].second, threads_[index]);
      heap_.end_epoch(messages[index].first, threads_[index]);
      heap_.wait(between_ends_ns);
    }
  }

 private:
  TestHeap& heap_;
  size_t size_;
  std::array<ThreadHeap*, 8> threads_{};
};

TEST_P(Budget, MessagesThatRunSideBySideKeepWhatTheyNeedTogether) {
  TestHeap heap;
  heap.os.release_page_ns = 0;
  SideBySide messages(heap, GetParam());
  for (int round = 0; round < 3; ++round) messages.serve(12 * kMiB, 10 * kMillisecondNs);
  const Costs before = heap.costs();
  for (int round = 0; round < 3; ++round) messages.serve(12 * kMiB, 10 * kMillisecondNs);
  EXPECT_LE((heap.costs() - before).refaulted_bytes, 12 * kMiB);
  heap.wait(kDefaultIdleNs);
  EXPECT_LE(heap.os.resident_bytes(), kLittle);
}

TEST_P(Budget, MessagesThatRanSideBySideOnceKeepWhatOneOfThemNeeded) {
  TestHeap heap;
  SideBySide(heap, GetParam()).serve(24 * kMiB, 10 * kMillisecondNs);
  EXPECT_NEAR(heap.ledger().cached_bytes, 27 * kMiB, 2 * kMiB);
}

// Use falls as it does after messages that ran side by side, but it never climbs back.
TEST_P(Budget, ABacklogThatDrainsOverManyMessagesIsNotKept) {
  TestHeap heap;
  std::vector<Blocks> backlog(32);
  for (Blocks& entry : backlog) entry = heap.make_many(4 * kMiB, GetParam());
  heap.serve(kMiB, GetParam());
  for (const Blocks& entry : backlog) {
    const auto epoch = heap.begin_epoch();
    heap.free_all(entry);
    heap.end_epoch(epoch);
    if (&entry == &backlog[16]) heap.serve(2 * kMiB, GetParam());
    ASSERT_LE(heap.ledger().cached_bytes, 25 * kMiB);
  }
}

TEST_P(Budget, WhatManyMessagesBuiltUpGoesWhenOneDropsIt) {
  TestHeap heap;
  for (int round = 0; round < 2; ++round) {
    Blocks state;
    for (int message = 0; message < 64; ++message) {
      const auto epoch = heap.begin_epoch();
      std::ranges::copy(heap.make_many(kMiB, GetParam()), std::back_inserter(state));
      heap.end_epoch(epoch);
    }
    heap.wait(round * kSecondNs);
    const auto epoch = heap.begin_epoch();
    heap.free_all(state);
    heap.end_epoch(epoch);
    EXPECT_LE(heap.ledger().cached_bytes, 25 * kMiB);
  }
}

TEST_P(Budget, WhatOneMessageUsesOverAndOverDoesNotOutlastIt) {
  TestHeap heap;
  heap.os.release_page_ns = 0;
  heap.serve(40 * kMiB, GetParam());
  const auto epoch = heap.begin_epoch();
  for (int step = 0; step < 3; ++step) heap.free_all(heap.make_many(100 * kMiB, GetParam()));
  EXPECT_GE(heap.ledger().cached_bytes, 90 * kMiB);
  heap.end_epoch(epoch);
  EXPECT_NEAR(heap.ledger().cached_bytes, 45 * kMiB, 4 * kMiB);
}

TEST_P(Budget, SmallMessagesDoNotKeepWhatLargeOnesNeededLongAgo) {
  TestHeap heap;
  heap.os.release_page_ns = 0;
  heap.serve(64 * kMiB, GetParam());
  heap.wait(150 * kMillisecondNs);
  heap.serve(64 * kMiB, GetParam());
  EXPECT_GE(heap.ledger().cached_bytes, 56 * kMiB);
  heap.wait(100 * kMillisecondNs);
  heap.serve(kMiB, GetParam());
  EXPECT_LE(heap.ledger().cached_bytes, 25 * kMiB);
}

TEST_P(Budget, ZeroReleasesEverythingAtEveryEnd) {
  TestHeap heap(retaining(0));
  for (int message = 0; message < 20; ++message) {
    const auto epoch = heap.begin_epoch();
    heap.free_all(heap.make_many(4 * kMiB, GetParam()));
    heap.end_epoch(epoch);
    ASSERT_EQ(heap.ledger().cached_bytes, 0U);
    ASSERT_LE(heap.os.resident_bytes(), heap.ledger().metadata_bytes);
  }
}

TEST_P(Budget, AFixedOneIsFilledAndNotExceeded) {
  TestHeap heap(retaining(6 * kMiB));
  for (int message = 0; message < 6; ++message) {
    heap.serve(16 * kMiB, GetParam());
    ASSERT_LE(heap.ledger().cached_bytes, 6 * kMiB);
  }
  EXPECT_GE(heap.ledger().cached_bytes, 4 * kMiB);
  EXPECT_EQ(heap.heap.scavenger().budget_pages(), pages_for(6 * kMiB));
}

TEST_P(Budget, WhatIsFreedAfterItsEpochDoesNotWaitForAnother) {
  TestHeap heap;
  settle(heap, kMiB, GetParam());
  const auto epoch = heap.begin_epoch();
  const Blocks message = heap.make_many(64 * kMiB, GetParam());
  heap.end_epoch(epoch);
  heap.free_all(message);
  EXPECT_LE(heap.os.resident_bytes(), 22 * kMiB + kLittle);
}

TEST_P(Budget, PurgeReleasesAllOfItAndSaysHowMuch) {
  TestHeap heap;
  settle(heap, 8 * kMiB, GetParam());
  const size_t before = heap.ledger().resident_bytes;
  const size_t released = heap.purge();
  EXPECT_GE(released, 7 * kMiB);
  EXPECT_NEAR(before - heap.ledger().resident_bytes, released, 64 * kKiB);
  EXPECT_EQ(heap.ledger().cached_bytes, 0U);
  EXPECT_EQ(heap.purge(), 0U);
}

class Idle : public Budget {};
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

// The last blocks to be freed stay in the thread's heap, and each is on a page of its own.
TEST(ScatteredFrees, LeaveLittleBehindInAProgramThatThenSleeps) {
  for (const Domain domain : {Domain::kMalloc, Domain::kPython}) {
    TestHeap heap;
    Blocks blocks;
    std::mt19937 random(1);
    for (int count = 0; count < 200'000; ++count) {
      blocks.push_back(heap.make(16 + random() % 500, domain));
    }
    heap.wait(5 * kSecondNs);
    std::ranges::shuffle(blocks, random);
    heap.free_all(blocks);
    heap.wait(2 * kSecondNs);
    EXPECT_LE(heap.os.resident_bytes(), 2 * kLittle);
  }
}

// Each round lays its blocks out differently, and so touches other pages.
TEST(SparseBlocks, DoNotMakeTheCacheResidentByTakingTurnsOnIt) {
  for (const auto& [size, is_marked] :
       {std::pair(24 * kKiB, false), {256 * kKiB, false}, {24 * kKiB, true}, {256 * kKiB, true}}) {
    TestHeap heap;
    std::mt19937 random(1);
    for (int round = 0; round < 40; ++round) {
      std::vector<void*> blocks(128 * kMiB / size);
      for (void*& block : blocks)
        block = filled(heap.allocate({.size = size + random() % size}), 9).data;
      ASSERT_LE(heap.os.resident_bytes(), 2 * blocks.size() * kPageBytes + 20 * kMiB) << round;
      for (void* block : blocks) heap.free(block);
      if (is_marked) heap.end_epoch(heap.begin_epoch());
    }
  }
}

TEST(SparseBlocks, AreNotThoseThatAreFilledWithZeros) {
  TestHeap heap;
  for (int round = 0; round < 30; ++round) {
    if (round == 20) heap.os.take_releases();
    const auto epoch = heap.begin_epoch();
    std::vector<void*> blocks(32);
    for (void*& block : blocks) block = std::memset(heap.allocate({.size = 2 * kMiB}), 0, 2 * kMiB);
    for (void* block : blocks) heap.free(block);
    heap.end_epoch(epoch);
  }
  EXPECT_EQ(heap.os.take_releases().size(), 0U);
}

TEST(EmptyEpoch, AsksNothingOfTheOs) {
  for (const Settings& settings : {Settings{}, retaining(0), retaining(4 * kMiB)}) {
    TestHeap heap(settings);
    for (const size_t earlier_bytes : {size_t{0}, 8 * kMiB}) {
      settle(heap, earlier_bytes, 1000);
      const size_t before = heap.os.call_count();
      for (int epoch = 0; epoch < 1000; ++epoch) heap.end_epoch(heap.begin_epoch());
      EXPECT_EQ(heap.os.call_count(), before);
    }
  }
}

// Of 2 GiB, on a kernel that takes 0.25 ms to release each MiB.
TEST(LongRelease, IsSpreadOverTheFreesSoThatNoCallStalls) {
  for (const Settings& settings : {Settings{}, retaining(0), retaining(64 * kMiB)}) {
    TestHeap heap(settings);
    heap.os.release_page_ns = 1000;
    const auto epoch = heap.begin_epoch();
    std::vector<void*> blocks(256);
    for (void*& block : blocks) block = heap.allocate({.size = 8 * kMiB});
    uint64_t longest_ns = 0;
    for (void* block : blocks) {
      const uint64_t start_ns = heap.os.now_ns();
      block != blocks.back() ? heap.free(block) : (heap.free(block), heap.end_epoch(epoch));
      longest_ns = std::max(longest_ns, heap.os.now_ns() - start_ns);
    }
    EXPECT_LE(longest_ns, 10 * kMillisecondNs);
    EXPECT_GE(heap.heap.scavenger().longest_pause_ns(), longest_ns / 2);
    EXPECT_LE(heap.ledger().cached_bytes, settings.retain_bytes.value_or(kLittle));
  }
}

}  // namespace
}  // namespace epochalloc::test
