// An OS that refuses, and one whose calls are hooked by code that allocates.
#include "tests/alloc/support/test_heap.h"

namespace epochalloc::test {
namespace {

// Uses every kind of page and of OS call. Whatever it is granted must be sound.
class Workout {
 public:
  explicit Workout(TestHeap& heap) : heap_(heap), thread_(heap.new_thread()) {}

  void run() {
    if (thread_ == nullptr) return;
    for (int round = 0; round < 2; ++round) {
      const auto epoch = heap_.begin_epoch(thread_);
      for (const size_t size : {40, 3000, 60'000, 1'200'000}) {
        for (const Domain domain : {Domain::kPython, Domain::kMalloc}) churn(domain, size);
      }
      heap_.end_epoch(epoch, thread_);
      heap_.purge(thread_);
      check();
    }
    heap_.free_all(std::exchange(kept_, {}), thread_);
    heap_.wait(2 * kSecondNs);
    check();
  }

 private:
  void churn(Domain domain, size_t size) {
    Blocks blocks;
    for (int count = 0; count < 3; ++count) {
      void* block = heap_.allocate({.domain = domain, .size = size, .zeroed = true}, thread_);
      if (block == nullptr) continue;
      EXPECT_TRUE(holds_only(block, size, 0));
      blocks.push_back(filled(block, size));
    }
    if (blocks.empty()) return;
    kept_.push_back(blocks.back());
    blocks.pop_back();
    if (void* grown = heap_.reallocate(kept_.back().data, 2 * size, thread_)) {
      kept_.back().data = grown;
    }
    heap_.free_all(blocks, thread_);
  }

  void check() {
    size_t live_bytes = 0;
    for (const Block& block : kept_) live_bytes += heap_.usable_size(block.data);
    EXPECT_TRUE(all_intact(kept_));
    EXPECT_EQ(heap_.ledger().live_bytes, live_bytes);
    EXPECT_GE(heap_.ledger().resident_bytes, heap_.os.resident_bytes());
  }

  TestHeap& heap_;
  ThreadHeap* thread_;
  Blocks kept_;
};

class Failing : public testing::TestWithParam<std::tuple<Call, bool>> {};
INSTANTIATE_TEST_SUITE_P(, Failing,
                         testing::Combine(testing::Values(Call::kReserve, Call::kCommit, Call::kMap,
                                                          Call::kRelease),
                                          testing::Bool()));

// The nth call fails, for every n: that one alone, or it and all that follow.
TEST_P(Failing, EachCallInTurnLeavesTheHeapSound) {
  const Call failing = std::get<0>(GetParam());
  const bool for_good = std::get<1>(GetParam());
  size_t nth = 0;
  for (bool reached = true; reached && !HasFailure(); ++nth) {
    SCOPED_TRACE(nth);
    TestHeap heap;
    size_t count = 0;
    heap.os.fails = [&](Call call) {
      return call == failing && (for_good ? count++ >= nth : count++ == nth);
    };
    Workout(heap).run();
    reached = count > nth;

    heap.os.fails = nullptr;
    heap.free(heap.make(kMiB).data);
    heap.purge();
    EXPECT_LE(heap.os.resident_bytes(), heap.ledger().metadata_bytes);
  }
  EXPECT_GT(nth, 1U) << "the workout never made this call";
}

TEST(RefusedRelease, StaysInTheLedgerAndIsNotRetriedAtEveryEpoch) {
  TestHeap heap(retaining(0));
  heap.os.fails = [](Call call) { return call == Call::kRelease; };
  heap.serve(8 * kMiB, kMiB);
  EXPECT_EQ(heap.purge(), 0U);
  EXPECT_GE(heap.ledger().cached_bytes, 8 * kMiB);
  const size_t before = heap.os.call_count();
  for (int epoch = 0; epoch < 100; ++epoch) heap.end_epoch(heap.begin_epoch());
  EXPECT_EQ(heap.os.call_count(), before);
}

TEST(RefusedBarrier, PurgeStillEmptiesASleepingThreadsCache) {
  TestHeap heap;
  heap.os.fails = [](Call call) { return call == Call::kBarrier; };
  ThreadHeap* sleeper = heap.new_thread();
  heap.free_all(heap.make_many(kMiB, 2000, Domain::kMalloc, sleeper), sleeper);
  heap.purge();
  EXPECT_EQ(heap.ledger().fragmented_bytes, 0U);
}

TEST(Exhaustion, WhatOnePoolHasFreedServesTheOther) {
  TestHeap heap(retaining(kGiB));
  heap.os.address_space_bytes = kGiB;
  heap.os.fails = [&](Call call) {
    const size_t mapped_bytes = heap.heap.pages().mappings().used_pages() * kPageBytes;
    return (call == Call::kReserve || call == Call::kMap) &&
           heap.os.reserved_bytes() + mapped_bytes > 64 * kMiB;
  };
  for (const size_t size : {4000, 1'000'000, 4000}) {
    Blocks blocks;
    while (void* block = heap.allocate({.size = size})) blocks.push_back({block});
    EXPECT_GE(blocks.size() * size, 40 * kMiB) << size;
    heap.free_all(blocks);
  }
}

TEST(Exhaustion, ARefusedRequestDoesNotCostTheCache) {
  TestHeap heap(retaining(kGiB));
  const Block survivor = heap.make(kMiB);
  heap.serve(60 * kMiB, kMiB);
  const size_t cached_bytes = heap.ledger().cached_bytes;
  ASSERT_GE(cached_bytes, 56 * kMiB);
  heap.os.fails = [](Call call) { return call == Call::kReserve || call == Call::kMap; };
  EXPECT_EQ(heap.allocate({.size = 100 * kGiB}), nullptr);
  EXPECT_GE(heap.ledger().cached_bytes, cached_bytes);
  heap.free(survivor.data);
}

TEST(LimitedAddressSpace, IsGivenBackForTheProgramsOwnMappingsAsBlocksAreFreed) {
  for (const size_t size : {3000, 100'000, 10'000'000}) {
    TestHeap heap;
    heap.os.address_space_bytes = kGiB;
    for (int round = 0; round < 3; ++round) {
      std::vector<void*> blocks(300 * kMiB / size);
      for (void*& block : blocks) block = heap.allocate({.size = size});
      EXPECT_LE(heap.os.reserved_bytes(), 340 * kMiB) << size;
      for (void* block : blocks) heap.free(block);
      EXPECT_LE(heap.os.reserved_bytes(), 40 * kMiB) << size;
    }
  }
}

TEST(LimitedAddressSpace, ThatIsSetLaterFindsLittleMoreReservedThanIsUsed) {
  TestHeap heap;
  std::vector<void*> blocks(2700);
  for (void*& block : blocks) block = heap.allocate({.size = 100 * kKiB});
  EXPECT_LE(heap.os.reserved_bytes(), 340 * kMiB);
  for (void* block : blocks) heap.free(block);
  heap.wait(500 * kMillisecondNs);
  EXPECT_LE(heap.os.reserved_bytes(), 16 * kMiB);
}

// The kernel allows a process 65,530 mappings, and every search visits each region.
TEST(LimitedAddressSpace, ALargeHeapStillNeedsFewRegions) {
  TestHeap heap;
  heap.os.address_space_bytes = 5 * kGiB;
  size_t reservations = 0;
  heap.os.fails = [&](Call call) {
    reservations += call == Call::kReserve ? 1 : 0;
    return false;
  };
  for (int count = 0; count < 32 * 1024; ++count) {
    ASSERT_NE(heap.allocate({.size = 128 * kKiB}), nullptr);
  }
  EXPECT_LE(reservations, 256U);
  EXPECT_LE(heap.os.reserved_bytes(), 4 * kGiB + 64 * kMiB);
}

TEST(HookedRelease, MayAllocateAndIsNeverGivenThePagesInFlight) {
  TestHeap heap(retaining(0));
  Blocks queued;
  bool in_hook = false;
  heap.os.after_release = [&](Extent /*extent*/) {
    if (std::exchange(in_hook, true)) return;
    for (const size_t size : {100, 30'000, 300'000}) queued.push_back(heap.make(size));
    in_hook = false;
  };
  for (const size_t size : {500, 500'000}) heap.serve(8 * kMiB, size);
  heap.purge();
  EXPECT_FALSE(queued.empty());
  EXPECT_TRUE(all_intact(queued));
}

}  // namespace
}  // namespace epochalloc::test
