// What a message costs in locks, system calls and refaults.
#include "alloc/os/files.h"
#include "tests/alloc/support/test_heap.h"

namespace epochalloc::test {
namespace {

template <class Message>
Costs once_warm(TestHeap& heap, Message message) {
  Costs before{};
  for (int count = -20; count < 100; ++count) {
    if (count == 0) before = heap.costs();
    const auto epoch = heap.begin_epoch();
    message();
    heap.end_epoch(epoch);
  }
  const Costs total = heap.costs() - before;
  constexpr auto kEach = [](uint64_t sum) { return (sum + 99) / 100; };
  return {kEach(total.lock_acquisitions), kEach(total.system_calls), kEach(total.refaulted_bytes)};
}

class Cost : public testing::TestWithParam<Domain> {};
INSTANTIATE_TEST_SUITE_P(, Cost, testing::Values(Domain::kMalloc, Domain::kPython));

TEST_P(Cost, ASmallMessageTakesNoLockAndMakesNoCall) {
  TestHeap heap;
  heap.wake();
  const Costs costs = once_warm(heap, [&] {
    Blocks blocks;
    for (const size_t size : {24, 100, 700, 5000, 40'000}) {
      std::ranges::copy(heap.make_many(40'000, size, GetParam()), std::back_inserter(blocks));
    }
    blocks.push_back(heap.make(900'000, GetParam()));
    heap.free_all(blocks);
  });
  EXPECT_EQ(costs.lock_acquisitions, 0U);
  EXPECT_EQ(costs.system_calls, 0U);
  EXPECT_EQ(costs.refaulted_bytes, 0U);
}

TEST_P(Cost, ALargeMessageTakesLessThanALockForEachPage) {
  for (const size_t size : {64, 32 << 10}) {
    TestHeap heap(retaining(kGiB));
    const Costs costs =
        once_warm(heap, [&] { heap.free_all(heap.make_many(4 * kMiB, size, GetParam())); });
    EXPECT_LE(costs.lock_acquisitions, pages_for(4 * kMiB) / (size == 64 ? 3 : 32)) << size;
    EXPECT_EQ(costs.system_calls, 0U);
  }
}

TEST_P(Cost, FreeingWritesToNoBlock) {
  TestHeap heap(retaining(kGiB));
  for (const size_t size : {48, 3000, 100'000}) {
    Blocks dying = heap.make_many(4 * kMiB, size, GetParam());
    const Blocks survivors = take_every(4, dying);
    heap.free_all(dying);
    EXPECT_TRUE(all_intact(dying)) << size;
  }
}

TEST_P(Cost, WhatWasFreedLastIsUsedFirst) {
  TestHeap heap;
  Blocks blocks = heap.make_many(8 * kMiB, 1024, GetParam());
  heap.free_all(take_every(2, blocks));
  for (const size_t size : {1024, 50'000}) {
    void* first = heap.make(size, GetParam()).data;
    heap.free(first);
    EXPECT_EQ(heap.make(size, GetParam()).data, first) << size;
  }
}

TEST_P(Cost, AnAlignedBlockComesFromTheThreadsOwnCache) {
  TestHeap heap;
  heap.wake();
  const Costs costs = once_warm(heap, [&] {
    for (const size_t alignment : {8 * kKiB, 64 * kKiB}) {
      for (const size_t size : {size_t{100}, alignment, 3 * alignment}) {
        heap.free(heap.allocate({GetParam(), size, alignment}));
      }
    }
  });
  EXPECT_EQ(costs.lock_acquisitions, 0U);
}

TEST_P(Cost, FreeingForAnotherThreadTakesNoLock) {
  TestHeap heap;
  heap.wake();
  ThreadHeap* consumer = heap.new_thread();
  const Costs costs =
      once_warm(heap, [&] { heap.free_all(heap.make_many(64 * kKiB, 64, GetParam()), consumer); });
  EXPECT_EQ(costs.lock_acquisitions, 0U);
}

TEST_P(Cost, NoPageIsResidentBeforeTheProgramTouchesIt) {
  TestHeap heap;
  heap.os.huge_pages = HugePageMode::kOnAdvice;
  heap.make(16);
  const size_t before = anonymous_resident_bytes();
  for (int round = 0; round < 3; ++round) {
    std::vector<void*> blocks;
    for (const size_t size : {4000, 16'000, 100'000, 1'000'000, 8'000'000}) {
      for (size_t total = 0; total < 16 * kMiB; total += size) {
        blocks.push_back(heap.allocate({GetParam(), size}));
      }
    }
    EXPECT_LE(anonymous_resident_bytes(), before + 4 * kMiB);
    for (void* block : blocks) heap.free(block);
  }
}

}  // namespace
}  // namespace epochalloc::test
