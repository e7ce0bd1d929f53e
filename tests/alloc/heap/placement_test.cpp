// Where blocks go: sizes, alignment, survivors, realloc and calloc.
#include <set>

#include "alloc/os/files.h"
#include "tests/alloc/support/test_heap.h"

namespace epochalloc::test {
namespace {

constexpr Domain kDomains[] = {Domain::kMalloc, Domain::kPython, Domain::kTorch};

size_t pages_under(const Blocks& blocks) {
  std::set<Address> pages;
  for (const Block& block : blocks) pages.insert(address_of(block.data) / kPageBytes);
  return pages.size();
}

TEST(Placement, EverySizeIsServedAlignedAndWithLittleWaste) {
  TestHeap heap;
  for (const Domain domain : kDomains) {
    for (size_t size = 0; size < 8 * kMiB; size += 1 + size / 200) {
      void* block = heap.allocate({domain, size});
      const std::optional<BlockInfo> info = heap.heap.describe(block);
      ASSERT_TRUE(info) << size;
      ASSERT_EQ(address_of(block) % 16, 0U) << size;
      ASSERT_EQ(info->domain, domain) << size;
      ASSERT_GE(info->usable_bytes, size);
      ASSERT_LE(info->usable_bytes, size + size / 4 + 16);
      heap.free(block);
    }
  }
}

TEST(Placement, EveryAlignmentIsKept) {
  TestHeap heap;
  for (const Domain domain : kDomains) {
    for (size_t alignment = 1; alignment <= 64 * kMiB; alignment *= 2) {
      Blocks blocks;
      for (const size_t size : {0, 1, 100, 100, 3000, 3000, 9000, 9000, 70'000, 1'000'000}) {
        blocks.push_back(filled(heap.allocate({domain, size, alignment}), size));
        ASSERT_EQ(address_of(blocks.back().data) % alignment, 0U) << size << ", " << alignment;
      }
      ASSERT_TRUE(all_intact(blocks));
      heap.free_all(blocks);
    }
  }
}

TEST(Placement, AbsurdRequestsAreRefused) {
  TestHeap heap;
  const Block block = heap.make(100'000);
  for (const size_t size : {SIZE_MAX, SIZE_MAX - 15, SIZE_MAX - 4095, SIZE_MAX / 2 + 1}) {
    EXPECT_EQ(heap.allocate({.size = size}), nullptr);
    EXPECT_EQ(heap.allocate({.size = size, .alignment = 4096}), nullptr);
    EXPECT_EQ(heap.reallocate(block.data, size), nullptr);
  }
  EXPECT_EQ(heap.allocate({.size = 1, .alignment = SIZE_MAX / 2 + 1}), nullptr);
  EXPECT_TRUE(block.intact());
}

class Survivors : public testing::TestWithParam<std::tuple<Domain, size_t>> {};
INSTANTIATE_TEST_SUITE_P(, Survivors,
                         testing::Combine(testing::Values(Domain::kMalloc, Domain::kPython),
                                          testing::Values(48, 400)));

TEST_P(Survivors, StayValidAndHaveTheirHolesRefilled) {
  const auto [domain, size] = GetParam();
  TestHeap heap(retaining(0));
  auto epoch = heap.begin_epoch();
  Blocks dying = heap.make_many(8 * kMiB, size, domain);
  const Blocks survivors = take_every(8, dying);
  heap.free_all(dying);
  heap.end_epoch(epoch);
  ASSERT_TRUE(all_intact(survivors));
  const size_t pinned = heap.os.resident_bytes();

  epoch = heap.begin_epoch();
  const Blocks later = heap.make_many(5 * kMiB, size, domain);
  heap.end_epoch(epoch);
  EXPECT_LE(heap.os.resident_bytes(), pinned + kMiB);
  EXPECT_TRUE(all_intact(survivors));
  EXPECT_TRUE(all_intact(later));
}

TEST_P(Survivors, PinOnlyThePagesTheyTouchUntilTheyGo) {
  const auto [domain, size] = GetParam();
  TestHeap heap(retaining(0));
  const auto epoch = heap.begin_epoch();
  Blocks dying = heap.make_many(16 * kMiB, size, domain);
  const Blocks survivors = take_every(dying.size() / 200, dying);
  heap.free_all(dying);
  heap.end_epoch(epoch);
  // A block may straddle two pages.
  EXPECT_LE(heap.os.resident_bytes(),
            survivors.size() * kPageBytes * 5 / 4 + heap.ledger().metadata_bytes);
  EXPECT_TRUE(all_intact(survivors));

  heap.free_all(survivors);
  heap.wait(100 * kMillisecondNs);
  heap.end_epoch(heap.begin_epoch());
  EXPECT_LE(heap.os.resident_bytes(), heap.ledger().metadata_bytes);
}

TEST(OneSizeToAPage, KeepingOneFieldOfEachRecordPinsOnlyThatFieldsPages) {
  TestHeap heap;
  Blocks ids;
  for (int batch = 0; batch < 5; ++batch) {
    Blocks texts;
    for (int record = 0; record < 20'000; ++record) {
      ids.push_back(heap.make(32, Domain::kPython));
      texts.push_back(heap.make(560, Domain::kPython));
    }
    heap.free_all(texts);
  }
  EXPECT_LE(pages_under(ids), pages_for(ids.size() * 32) + 1);
  heap.purge();
  EXPECT_LE(heap.ledger().fragmented_bytes, 64 * kKiB);
}

TEST(OneSizeToAPage, ASlabFitsIntoThePagesBetweenSurvivorsOfAnotherSize) {
  TestHeap heap(retaining(kGiB));
  heap.wake();
  Blocks dying = heap.make_many(16 * kMiB, 4096);
  const Blocks survivors = take_every(3, dying);
  heap.free_all(dying);
  const size_t resident_bytes = heap.os.resident_bytes();
  const Blocks later = heap.make_many(8 * kMiB, 256);
  EXPECT_LE(heap.os.resident_bytes(), resident_bytes + kMiB);
  EXPECT_TRUE(all_intact(survivors) && all_intact(later));
}

TEST(Realloc, BuffersThatGrowInTurnAreCopiedAFewTimesOver) {
  TestHeap heap;
  std::vector<void*> buffers(16);
  for (void*& buffer : buffers) buffer = heap.allocate({.size = kPageBytes});
  size_t copied_bytes = 0;
  for (size_t size = kPageBytes; size < kMiB; size += kPageBytes) {
    for (void*& buffer : buffers) {
      void* grown = heap.reallocate(buffer, size + kPageBytes);
      if (std::exchange(buffer, grown) != grown) copied_bytes += size;
      ASSERT_LE(heap.usable_size(buffer), size + size / 8 + 2 * kPageBytes);
    }
  }
  EXPECT_LE(copied_bytes, 10 * buffers.size() * kMiB);
}

TEST(Realloc, GrowsInPlaceWhenTheSpaceAfterIsFree) {
  TestHeap heap;
  const Block block = heap.make(kMiB);
  for (size_t size = block.size; size < 32 * kMiB; size += size / 8) {
    ASSERT_EQ(heap.reallocate(block.data, size), block.data) << size;
    ASSERT_GE(heap.usable_size(block.data), size);
  }
  EXPECT_TRUE(block.intact());
}

TEST(Realloc, MovesASparseBlockWithoutWritingToTheRest) {
  TestHeap heap;
  auto* block = static_cast<char*>(heap.allocate({.size = 16 * kMiB}));
  block[0] = block[8 * kMiB + 4095] = block[16 * kMiB - 1] = 1;
  heap.make(kMiB);
  const size_t before = anonymous_resident_bytes();
  const auto* moved = static_cast<char*>(heap.reallocate(block, 24 * kMiB));
  ASSERT_NE(moved, block);
  EXPECT_LE(anonymous_resident_bytes(), before + 8 * kMiB);
  EXPECT_EQ(moved[0] + moved[8 * kMiB + 4095] + moved[16 * kMiB - 1], 3);
}

TEST(Realloc, ShrinksInPlaceAndGivesBackTheTail) {
  TestHeap heap;
  const Block block = heap.make(30 * kMiB);
  EXPECT_EQ(heap.reallocate(block.data, 2 * kMiB), block.data);
  heap.purge();
  EXPECT_EQ(heap.ledger().live_bytes, 2 * kMiB);
  EXPECT_EQ(resident_bytes_in({address_of(block.data), block.size}), 2 * kMiB);
  EXPECT_TRUE(holds_only(block.data, 2 * kMiB, block.byte));
}

TEST(Realloc, MovesPastANeighbourWithoutHarmingIt) {
  TestHeap heap;
  Blocks blocks = heap.make_many(4 * kMiB, kMiB);
  for (Block& block : blocks) block.data = heap.reallocate(block.data, 3 * kMiB);
  for (const Block& block : blocks) filled(static_cast<char*>(block.data) + kMiB, 2 * kMiB);
  EXPECT_TRUE(all_intact(blocks));
}

TEST(Realloc, ALongRunThatMovesIsNotAllResidentTwice) {
  for (const size_t size : {30 * kMiB, 40 * kMiB}) {
    TestHeap heap;
    Block block = heap.make(28 * kMiB + 5000);
    const Block neighbour = heap.make(kMiB);
    const size_t before_bytes = anonymous_resident_bytes();
    size_t most_bytes = 0;
    heap.os.after_release = [&](Extent released) {
      most_bytes = std::max(most_bytes, anonymous_resident_bytes() + released.bytes);
    };
    const void* old = std::exchange(block.data, heap.reallocate(block.data, size));
    ASSERT_NE(block.data, old);
    heap.os.after_release = nullptr;
    EXPECT_TRUE(block.intact() && neighbour.intact());
    EXPECT_LE(std::max(most_bytes, anonymous_resident_bytes()), before_bytes + 19 * kMiB);
    EXPECT_EQ(heap.ledger().live_bytes, heap.usable_size(block.data) + kMiB);
  }
}

TEST(Realloc, LeavesALongRunAsItWasIfThereIsNowhereToMoveIt) {
  TestHeap heap;
  const Block block = heap.make(20 * kMiB);
  heap.os.fails = [](Call call) { return call != Call::kRelease && call != Call::kBarrier; };
  EXPECT_EQ(heap.reallocate(block.data, 100 * kMiB), nullptr);
  EXPECT_TRUE(block.intact());
  EXPECT_EQ(heap.ledger().live_bytes, 20 * kMiB);
}

TEST(Realloc, KeepsContentsAndDomainThroughEveryKindOfPage) {
  TestHeap heap;
  for (const Domain domain : kDomains) {
    Block block = heap.make(1, domain);
    for (const size_t size : {17, 500, 5000, 50'000, 5'000'000, 300'000, 20'000, 2000, 40, 0}) {
      void* resized = heap.reallocate(block.data, size);
      ASSERT_TRUE(holds_only(resized, std::min(size, block.size), block.byte)) << size;
      ASSERT_EQ(heap.ledger().domain_live_bytes[index_of(domain)], heap.usable_size(resized));
      block = filled(resized, size);
    }
  }
}

TEST(Calloc, LeavesFreshAndReleasedPagesUntouched) {
  TestHeap heap;
  for (int round = 0; round < 2; ++round) {
    void* block = heap.allocate({.size = 30 * kMiB, .zeroed = true});
    EXPECT_EQ(resident_bytes_in({address_of(block), 30 * kMiB}), 0U);
    EXPECT_TRUE(holds_only(block, 30 * kMiB, 0));
    heap.free(filled(block, 30 * kMiB).data);
    heap.purge();
  }
}

// A few bytes are written at its start, in its middle and at its very end.
TEST(Calloc, ClearsASparseTableWithoutWritingToTheRest) {
  TestHeap heap(retaining(kGiB));
  heap.wake();
  for (const size_t size : {100 * kKiB, 700 * kKiB, 24 * kMiB}) {
    for (int round = 0; round < 3; ++round) {
      const size_t before = anonymous_resident_bytes();
      auto* table = static_cast<char*>(heap.allocate({.size = size, .zeroed = true}));
      EXPECT_LE(anonymous_resident_bytes(), before + size / 4 + 256 * kKiB) << size;
      EXPECT_TRUE(holds_only(table, size, 0)) << size;
      table[0] = table[size / 2] = table[size - 1] = 1;
      heap.free(table);
    }
  }
}

TEST(Calloc, ZeroesWhatWasUsedBefore) {
  TestHeap heap(retaining(kGiB));
  heap.wake();
  for (const Domain domain : kDomains) {
    for (const size_t size : {24, 700, 10'000, 100'000, 1'000'000}) {
      heap.free_all(heap.make_many(4 * size, size, domain));
      for (const size_t wanted : {size, size, 3 * size}) {
        void* block = heap.allocate({.domain = domain, .size = wanted, .zeroed = true});
        ASSERT_TRUE(holds_only(block, wanted, 0)) << wanted;
      }
    }
  }
}

}  // namespace
}  // namespace epochalloc::test
