// What overrides the release rule, and what the stats say that releasing has cost.
#include "tests/alloc/support/test_heap.h"

namespace epochalloc::test {
namespace {

TEST(Bounds, TheCeilingOverridesEvenTheFloor) {
  TestHeap heap(retaining(0));
  Scavenger& scavenger = heap.heap.scavenger();
  scavenger.set_floor(pages_for(8 * kMiB));
  heap.serve(16 * kMiB, kMiB);
  heap.purge();
  heap.wait(kSecondNs);
  EXPECT_EQ(heap.ledger().cached_bytes, 8 * kMiB);
  scavenger.set_ceiling(pages_for(kMiB));
  scavenger.release_over_ceiling();
  EXPECT_LE(heap.ledger().cached_bytes, kMiB);
}

TEST(Bounds, TheCeilingHoldsWithinAMessageToo) {
  TestHeap heap;
  for (int count = 0; count < 3; ++count) heap.serve(32 * kMiB, 2 * kMiB);
  heap.heap.scavenger().set_ceiling(pages_for(4 * kMiB));
  heap.begin_epoch();
  heap.free_all(heap.make_many(32 * kMiB, 2 * kMiB));
  EXPECT_LE(heap.ledger().cached_bytes, 5 * kMiB);
}

TEST(Bounds, LargePagesGetWhatSmallOnesLeaveOfAFixedBudget) {
  TestHeap heap(retaining(12 * kMiB));
  heap.serve(8 * kMiB, 64 * kKiB);
  heap.serve(16 * kMiB, kMiB);
  EXPECT_GE(heap.heap.pages().pool(kSmallPool).releasable_pages(), pages_for(7 * kMiB));
  EXPECT_EQ(heap.ledger().cached_bytes, 12 * kMiB);
}

TEST(Bounds, SmallPagesFromOneBurstDoNotKeepAFixedBudgetFromLargeOnesThatRecur) {
  TestHeap heap(retaining(12 * kMiB));
  heap.serve(16 * kMiB, 64 * kKiB);
  for (int count = 0; count < 3; ++count) heap.serve(8 * kMiB, 2 * kMiB);
  const Costs before = heap.costs();
  for (int count = 0; count < 10; ++count) heap.serve(8 * kMiB, 2 * kMiB);
  EXPECT_EQ((heap.costs() - before).refaulted_bytes, 0U);
  EXPECT_EQ(heap.ledger().cached_bytes, 12 * kMiB);
}

TEST(Refaults, AreCountedAndPricedButFirstFaultsAreNot) {
  TestHeap heap(retaining(0));
  heap.serve(8 * kMiB, 8 * kMiB);
  EXPECT_EQ(heap.costs().refaulted_bytes, 0U);
  heap.serve(8 * kMiB, 8 * kMiB);
  EXPECT_EQ(heap.costs().refaulted_bytes, 8 * kMiB);
  EXPECT_EQ(heap.heap.pages().total(&PoolCounters::refault_ns), pages_for(8 * kMiB) * 2000);
}

}  // namespace
}  // namespace epochalloc::test
