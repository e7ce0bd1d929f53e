// How much free memory stays when a message ends, and what it adds to the peak.
#include "tests/alloc/support/test_heap.h"

namespace epochalloc::test {
namespace {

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

  void serve(size_t each_bytes, uint64_t between_ends_ns) {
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

}  // namespace
}  // namespace epochalloc::test
