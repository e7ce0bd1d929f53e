// Which blocks get a mapping of their own, and how those are resized.
#include "tests/alloc/support/test_heap.h"

namespace epochalloc::test {
namespace {

bool is_mapped_alone(TestHeap& heap, size_t size) {
  void* block = heap.allocate({.size = size});
  const bool is_mapping = heap.heap.describe(block)->kind == Tag::Kind::kMapping;
  heap.free(block);
  return is_mapping;
}

TEST(Threshold, RisesPastEachMappedBlockThatIsFreedAsInGlibc) {
  TestHeap heap({}, kPageBytes, true);
  EXPECT_FALSE(is_mapped_alone(heap, 120 * kKiB));
  for (const size_t size : {128 * kKiB, kMiB, 31 * kMiB}) {
    EXPECT_TRUE(is_mapped_alone(heap, size)) << size;
    EXPECT_FALSE(is_mapped_alone(heap, size)) << size;
  }
  for (int count = 0; count < 2; ++count) EXPECT_TRUE(is_mapped_alone(heap, 32 * kMiB));
}

TEST(Threshold, LeavesTheProgramMostOfTheKernelsMappings) {
  TestHeap heap({}, kPageBytes, true);
  for (int count = 0; count < 16'384; ++count) heap.allocate({.size = 128 * kKiB});
  EXPECT_FALSE(is_mapped_alone(heap, 128 * kKiB));
  EXPECT_TRUE(is_mapped_alone(heap, 32 * kMiB));
}

TEST(Mapping, HasAReadablePageAfterIt) {
  TestHeap heap;
  const Block block = heap.make(32 * kMiB);
  EXPECT_TRUE(holds_only(static_cast<char*>(block.data) + block.size, kPageBytes, 0));
}

class Remapping : public testing::TestWithParam<std::tuple<size_t, bool>> {};
INSTANTIATE_TEST_SUITE_P(, Remapping, testing::Combine(os_page_sizes(), testing::Bool()));

TEST_P(Remapping, KeepsTheContentsAndLeavesNothingBehind) {
  const auto [os_page_bytes, refused] = GetParam();
  TestHeap heap(retaining(kGiB), os_page_bytes);
  heap.os.fails = [refused = refused](Call call) { return refused && call == Call::kRemap; };
  Block block = heap.make(40 * kMiB + 5000);
  const Block neighbour = heap.make(kMiB);
  for (const size_t size : {48 * kMiB, 64 * kMiB + 1, 36 * kMiB, 50 * kMiB, kKiB}) {
    block.data = heap.reallocate(block.data, size);
    block.size = std::min(block.size, size);
    ASSERT_TRUE(block.intact() && neighbour.intact());
    EXPECT_EQ(heap.ledger().live_bytes, heap.usable_size(block.data) + kMiB);
    EXPECT_LE(heap.ledger().resident_bytes, size + 2 * kMiB);
    heap.heap.recount();
  }
}

}  // namespace
}  // namespace epochalloc::test
