#include <string>

#include "alloc/sampling/countdown.h"
#include "alloc/sampling/sampler.h"
#include "tests/alloc/support/test_heap.h"

namespace epochalloc::records {
namespace {

double total_weight(const Snapshot& snapshot) {
  double total = 0;
  for (const Sample& sample : snapshot.live_samples()) {
    total += static_cast<double>(sample.weight_bytes);
  }
  return total;
}

class Sampling : public testing::Test {
 public:
  void* add(const std::string& file = "", uint64_t weight_bytes = kMiB) {
    void* block = heap.allocate({.size = 1024});
    CallStack stack;
    if (!file.empty()) stack.add({file, "function", 7}, false);
    Sample sample{};
    sample.weight_bytes = weight_bytes;
    sample.born_ns = ++now_ns;
    sampler->add(map, block, sample, stack, "before", static_cast<uint32_t>(now_ns));
    return block;
  }

  test::TestHeap heap;
  PageMap& map = heap.heap.pages().map();
  std::unique_ptr<Sampler> sampler = std::make_unique<Sampler>();
  const Snapshot& snapshot = sampler->snapshot();
  uint64_t now_ns = 0;
};

TEST(Countdown, WeightsAddUpToWhatWasAllocatedWhateverTheSize) {
  constexpr uint64_t kGapBytes = 16 * kKiB;
  for (const size_t size : {size_t{500}, 16 * kKiB, 100 * kKiB, 2 * kMiB}) {
    const auto cache = std::make_unique<ThreadHeap>();
    cache->sampling.stride_bytes = 3000;
    constexpr size_t kBlocks = 200'000;
    uint64_t total = 0;
    for (size_t block = 0; block < kBlocks; ++block) {
      if (count_allocation(*cache, size)) total += weigh(*cache, size, kGapBytes);
    }
    EXPECT_NEAR(static_cast<double>(total) / static_cast<double>(kBlocks * size), 1, 0.05) << size;
  }
}

TEST(Pace, BoundsTheSamplesInASecondAndRecovers) {
  constexpr uint64_t kBytesPerNs = 100;
  Pace pace;
  uint64_t samples = 0;
  for (uint64_t now_ns = 0; now_ns < 10 * kSecondNs; ++samples) {
    pace.charge(1, now_ns += pace.gap_bytes() / kBytesPerNs);
  }
  EXPECT_LT(samples, 11 * kSecondNs / Pace::kNsPerUnit);
  for (const uint64_t second : {11, 12, 13}) pace.charge(0, second * kSecondNs);
  EXPECT_EQ(pace.gap_bytes(), Pace::kLeastGapBytes);
}

TEST_F(Sampling, APageIsTaggedUntilItsLastSampleGoes) {
  std::vector<void*> blocks(16);
  for (void*& block : blocks) block = add();
  while (!blocks.empty()) {
    void* const block = blocks.back();
    blocks.pop_back();
    ASSERT_TRUE(sampler->contains(block));
    sampler->remove(map, block);
    EXPECT_FALSE(sampler->contains(block));
    EXPECT_EQ(map.tag(address_of(block)).sampled(), std::ranges::any_of(blocks, [&](void* other) {
                return address_of(other) / kPageBytes == address_of(block) / kPageBytes;
              }));
  }
  EXPECT_EQ(snapshot.sample_count, 0U);
}

TEST_F(Sampling, AFullTableKeepsItsTotal) {
  constexpr size_t kBlocks = 8 * kMostSamples;
  std::vector<void*> blocks;
  for (size_t count = 0; count < kBlocks; ++count) {
    blocks.push_back(add());
    heap.make_many(3 * kKiB, 1024);
  }
  EXPECT_NEAR(total_weight(snapshot) / (kBlocks * kMiB), 1, 0.15);
  for (void* block : blocks) sampler->remove(map, block);
  EXPECT_EQ(snapshot.sample_count, 0U);
}

TEST_F(Sampling, ALateSiteIsNamedThoughEarlyOnesFilledTheTable) {
  for (size_t count = 0; count < 2 * kMostStacks; ++count) {
    add("/a/fairly/long/path/to/the/module/number/" + std::to_string(count));
  }
  add("late.py");
  const Stack& stack = snapshot.stacks[snapshot.live_samples().back().stack];
  EXPECT_STREQ(snapshot.text(stack.frames[0].file), "late.py");
  EXPECT_STREQ(snapshot.text(snapshot.samples[0].label), "before");
}

TEST_F(Sampling, RenamingAnEpochRelabelsItsSamplesAlone) {
  add();
  add();
  sampler->relabel(static_cast<uint32_t>(now_ns), "after");
  EXPECT_STREQ(snapshot.text(snapshot.samples[0].label), "before");
  EXPECT_STREQ(snapshot.text(snapshot.samples[1].label), "after");
}

}  // namespace
}  // namespace epochalloc::records
