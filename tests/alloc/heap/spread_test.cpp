// Over many messages, survivors must not wander into ever more pages and page tables.
#include <set>

#include "tests/alloc/support/test_heap.h"

namespace epochalloc::test {
namespace {

size_t chunks_under(const Blocks& blocks) {
  std::set<Address> chunks;
  for (const Block& block : blocks) chunks.insert(address_of(block.data) / kChunkBytes);
  return chunks.size();
}

class Spread : public testing::TestWithParam<Domain> {};
INSTANTIATE_TEST_SUITE_P(, Spread, testing::Values(Domain::kMalloc, Domain::kPython));

TEST_P(Spread, AnyThreadRefillsTheHolesThatAnotherLeft) {
  TestHeap heap(retaining(0));
  ThreadHeap* thread = heap.new_thread();
  Blocks dying = heap.make_many(16 * kMiB, 400, GetParam(), thread);
  const Blocks survivors = take_every(8, dying);
  heap.free_all(dying, thread);
  heap.purge(thread);
  const size_t pinned = heap.os.resident_bytes();

  const Blocks later = heap.make_many(12 * kMiB, 400, GetParam(), heap.new_thread());
  EXPECT_LE(heap.os.resident_bytes(), pinned + 2 * kMiB);
  EXPECT_TRUE(all_intact(survivors));
}

TEST_P(Spread, BurstsThatEachLeaveASurvivorDoNotEachPinAChunk) {
  constexpr size_t kBurstBytes = 8 * kMiB;
  TestHeap heap(retaining(0));
  heap.os.huge_pages = HugePageMode::kOnAdvice;
  // An earlier spike has left address space to wander into.
  std::vector<void*> spike(4096);
  for (void*& block : spike) block = heap.allocate({.size = 64 * kKiB, .zeroed = true});
  for (void* block : spike) heap.free(block);

  Blocks survivors;
  for (int burst = 0; burst < 200; ++burst) {
    const auto epoch = heap.begin_epoch();
    Blocks dying = heap.make_many(kBurstBytes, 800, GetParam());
    survivors.push_back(dying.back());
    dying.pop_back();
    heap.free_all(dying);
    heap.end_epoch(epoch);
  }
  EXPECT_LE(chunks_under(survivors), 5 * kBurstBytes / kChunkBytes);
  EXPECT_TRUE(all_intact(survivors));
}

}  // namespace
}  // namespace epochalloc::test
