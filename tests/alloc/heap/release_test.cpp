// In what ranges, and in how many calls, memory goes back to the kernel.
#include <random>

#include "tests/alloc/support/test_heap.h"

namespace epochalloc::test {
namespace {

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
