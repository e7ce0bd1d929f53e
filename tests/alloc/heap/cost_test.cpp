// What a message costs in locks, system calls and refaults.
#include <sys/mman.h>
#include <unistd.h>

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

TEST_P(Cost, AFloodTakesLessThanALockForEachPage) {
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

TEST(Flood, ItsTemporariesTakeNoRoom) {
  TestHeap heap;
  for (int record = 0; record < 300'000; ++record) {
    void* temporary = heap.make(64, Domain::kPython).data;
    heap.make(32, Domain::kPython);
    heap.free(temporary);
  }
  EXPECT_LE(heap.ledger().fragmented_bytes, 256 * kKiB);
}

// Linux before 5.14 refuses the advice, and QEMU ignores it.
bool kernel_faults_in_when_advised() {
  const Extent page{Os().map(getpagesize()), static_cast<size_t>(getpagesize())};
  constexpr int kPopulateWrite = 23;  // older headers lack it
  madvise(pointer_to(page.start), page.bytes, kPopulateWrite);
  const bool resident = resident_bytes_in(page) != 0;
  Os().unmap(page);
  return resident;
}

TEST(Faults, SpareTheSlotsOfAFewNewSlabsThatNobodyHasWritten) {
  if (!kernel_faults_in_when_advised()) GTEST_SKIP() << "needs MADV_POPULATE_WRITE";
  TestHeap heap;
  heap.wake();
  heap.make(16);
  const size_t before = heap.os.resident_bytes();
  size_t written = 0;
  for (size_t size = 2 * kKiB; size <= 8 * kKiB; size += size / 8) written += heap.make(size).size;
  EXPECT_LE(heap.os.resident_bytes() - before, 3 * written);
}

TEST(Helper, FaultsInAheadOfAFloodAndLeavesLittleOver) {
  if (!kernel_faults_in_when_advised()) GTEST_SKIP() << "needs MADV_POPULATE_WRITE";
  TestHeap heap;
  heap.has_helper = true;
  const auto epoch = heap.begin_epoch();
  heap.make_many(32 * kMiB, 4096);
  heap.make_many(16 * kMiB, 4096, Domain::kTorch);
  for (int count = 0; count < 100; ++count) {
    void* block = heap.allocate({Domain::kTorch, 16 * kKiB});
    ASSERT_EQ(resident_bytes_in({address_of(block), 16 * kKiB}), 16 * kKiB);
  }
  EXPECT_GE(heap.ledger().cached_bytes, kMiB);
  heap.end_epoch(epoch);
  EXPECT_LE(heap.ledger().cached_bytes, 6 * kMiB);
  heap.work(600 * kMillisecondNs);
  EXPECT_LE(heap.ledger().cached_bytes, kMiB);
}

TEST(Helper, FaultsInATensorTooLargeForItsThreadButNoCallocsBlock) {
  if (!kernel_faults_in_when_advised()) GTEST_SKIP() << "needs MADV_POPULATE_WRITE";
  TestHeap heap;
  heap.has_helper = true;
  heap.wake();
  const auto resident_bytes = [&](BlockRequest request) {
    return resident_bytes_in({address_of(heap.allocate(request)), request.size});
  };
  EXPECT_EQ(resident_bytes({Domain::kTorch, 32 * kMiB}), 32 * kMiB);
  EXPECT_EQ(resident_bytes({.size = 32 * kMiB, .zeroed = true}), 0U);
}

TEST(HugePages, ServeALargeBlockAndAreSplitBeforePartOfOneIsReleased) {
  TestHeap heap(retaining(0));
  heap.os.offers_huge_pages = true;
  const Block block = heap.make(16 * kMiB, Domain::kTorch);
  EXPECT_EQ(heap.os.huge_page_faults(), 8U);
  heap.reallocate(block.data, kMiB);
  heap.purge();
  EXPECT_LE(heap.os.resident_bytes(), kMiB + heap.ledger().metadata_bytes);
  EXPECT_EQ(heap.os.futile_releases(), 0U);
}

TEST(HugePages, AreLeftAloneForGrowthWhereNewOnesProveDearer) {
  for (const bool dear : {false, true}) {
    TestHeap heap;
    heap.os.offers_huge_pages = true;
    if (dear) heap.os.huge_fault_page_ns = 3 * heap.os.fault_page_ns;
    heap.make_many(48 * kMiB, 4000, Domain::kPython);
    EXPECT_EQ(heap.os.huge_page_faults() > 16, !dear) << heap.os.huge_page_faults();
  }
}

TEST(HugePages, AreLeftAloneThereForSmallBlocksThatComeAndGoToo) {
  for (const bool dear : {false, true}) {
    TestHeap heap(retaining(0));
    heap.os.offers_huge_pages = true;
    if (dear) heap.os.huge_fault_page_ns = 3 * heap.os.fault_page_ns;
    for (int message = 0; message < 10; ++message) heap.serve(24 * kMiB, 4000);
    EXPECT_EQ(heap.os.huge_page_faults() > 16, !dear) << heap.os.huge_page_faults();
  }
}

}  // namespace
}  // namespace epochalloc::test
