// The ledger, against known allocations and against the kernel's count.
#include "tests/alloc/support/test_heap.h"

namespace epochalloc::test {
namespace {

TEST(Ledger, CountsEachDomainAtItsUsableSize) {
  TestHeap heap;
  size_t expected[kDomainCount] = {};
  Blocks blocks;
  for (size_t size = 1; size < 2 * kMiB; size += 1 + size / 16) {
    const auto domain = static_cast<Domain>(blocks.size() % kDomainCount);
    blocks.push_back(heap.make(size, domain));
    expected[index_of(domain)] += heap.usable_size(blocks.back().data);
    ASSERT_EQ(heap.ledger().domain_live_bytes[index_of(domain)], expected[index_of(domain)]);
  }
  const size_t total = expected[0] + expected[1] + expected[2];
  EXPECT_EQ(heap.ledger().live_bytes, total);
  heap.free_all(blocks, heap.new_thread());
  EXPECT_EQ(heap.ledger().live_bytes, 0U);
  EXPECT_GE(heap.ledger().peak_live_bytes, total);
}

TEST(Ledger, TellsCachedFromFragmented) {
  TestHeap heap(retaining(kGiB));
  heap.wake();
  Blocks dying = heap.make_many(8 * kMiB, 256);
  const Blocks survivors = take_every(4, dying);
  heap.free_all(dying);
  heap.purge();
  EXPECT_EQ(heap.ledger().live_bytes, 2 * kMiB);
  EXPECT_NEAR(heap.ledger().fragmented_bytes, 6 * kMiB, 64 * kKiB);
  EXPECT_EQ(heap.ledger().cached_bytes, 0U);

  heap.free_all(survivors);
  EXPECT_GE(heap.ledger().cached_bytes, 7 * kMiB);
  heap.purge();
  EXPECT_EQ(heap.ledger().fragmented_bytes, 0U);
}

TEST(Ledger, RemembersPeaksThatNobodyWatched) {
  TestHeap heap;
  heap.serve(32 * kMiB, 1024);
  heap.purge();
  EXPECT_NEAR(heap.ledger().peak_live_bytes, 32 * kMiB, kMiB);
  EXPECT_NEAR(heap.ledger().peak_resident_bytes, 33 * kMiB, 2 * kMiB);
}

TEST(Ledger, MetadataIsSmallAndIsReleasedToo) {
  TestHeap heap;
  const Blocks blocks = heap.make_many(64 * kMiB, 128);
  const size_t at_peak = heap.ledger().metadata_bytes;
  EXPECT_LE(at_peak, 64 * kMiB / 25);
  heap.free_all(blocks);
  heap.purge();
  EXPECT_LE(heap.ledger().metadata_bytes, at_peak / 2);
}

TEST(Ledger, AgreesWithTheKernelAtEveryStage) {
  TestHeap heap;
  // The fake counts the heap's pages, which hold some of its metadata but not all.
  const auto expect_agreement = [&](const char* stage) {
    const Ledger ledger = heap.ledger();
    EXPECT_EQ(ledger.resident_bytes, ledger.live_bytes + ledger.cached_bytes +
                                         ledger.fragmented_bytes + ledger.metadata_bytes);
    EXPECT_GE(ledger.resident_bytes, heap.os.resident_bytes()) << stage;
    EXPECT_LE(ledger.resident_bytes, heap.os.resident_bytes() + ledger.metadata_bytes + kMiB / 2)
        << stage;
  };
  Blocks survivors;
  for (const size_t size : {48, 600, 5000, 40'960, 1 << 20}) {
    const auto epoch = heap.begin_epoch();
    Blocks dying = heap.make_many(8 * kMiB, size, Domain::kPython);
    expect_agreement("allocated");
    std::ranges::copy(take_every(50, dying), std::back_inserter(survivors));
    heap.free_all(dying);
    expect_agreement("freed");
    heap.end_epoch(epoch);
    expect_agreement("ended");
  }
  heap.free_all(survivors);
  heap.wait(2 * kSecondNs);
  expect_agreement("idle");
}

}  // namespace
}  // namespace epochalloc::test
