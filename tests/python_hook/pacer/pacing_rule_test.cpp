#include "python_hook/pacer/pacing_rule.h"

#include <gtest/gtest.h>

namespace epochalloc::pacer {
namespace {

// A worker on a clock of its own. Each message takes a millisecond, and adds what it is told to.
struct Worker {
  explicit Worker(uint64_t old_bytes) : now{old_bytes, old_bytes}, rule(now) {}

  // Garbage of generation `age` is freed by a collection of that one or an older.
  void serve(int messages, uint64_t leaked_bytes, uint64_t garbage_bytes = 0, size_t age = 0) {
    for (int message = 0; message < messages; ++message) {
      now.now_ns += kMillisecondNs;
      now.live_bytes += leaked_bytes + garbage_bytes;
      garbage[age] += garbage_bytes;
      most_garbage = std::max(most_garbage, garbage[age]);
      while (const auto generation = rule.choose(occasion, now, kGenerations)) collect(*generation);
    }
  }

  void collect(size_t generation) {
    const Reading before = now;
    const uint64_t cost_ns = young_cost_ns + (generation == kOldest ? now.small_bytes : 0);
    for (size_t age = 0; age <= generation; ++age) now.live_bytes -= std::exchange(garbage[age], 0);
    now.now_ns += cost_ns;
    rule.add({generation, occasion, before, now, cost_ns});
    spent_ns += cost_ns;
    ++counts[generation];
  }

  double share() const { return static_cast<double>(spent_ns) / static_cast<double>(now.now_ns); }

  Reading now;
  PacingRule rule;
  Occasion occasion = Occasion::kMessageEnd;
  uint64_t young_cost_ns = 20'000;
  uint64_t spent_ns = 0;
  uint64_t garbage[kGenerations] = {};
  uint64_t most_garbage = 0;
  int counts[kGenerations] = {};
};

TEST(PacingRule, ALevelWorkerIsNeverCollected) {
  Worker worker(100 * kMiB);
  worker.serve(100'000, 0);
  EXPECT_EQ(worker.spent_ns, 0U);
}

TEST(PacingRule, YoungGarbageNeedsNoFullCollection) {
  Worker worker(100 * kMiB);
  worker.serve(10'000, 0, kMiB);
  EXPECT_EQ(worker.most_garbage, 8 * kMiB);
  EXPECT_EQ(worker.counts[1] + worker.counts[kOldest], 0);
}

TEST(PacingRule, ATrueLeakKeepsToItsShare) {
  for (const Occasion occasion : {Occasion::kMessageEnd, Occasion::kGrowth, Occasion::kGarbage}) {
    for (const uint64_t young_cost_ns : {20'000, 20'000'000}) {
      Worker worker(500 * kMiB);
      worker.occasion = occasion;
      worker.young_cost_ns = young_cost_ns;
      // The first full collection is made in hope, and paid for afterwards.
      worker.serve(60'000, 200 * kKiB);
      for (int second = 0; second < 200; ++second) {
        worker.serve(1000, 200 * kKiB);
        ASSERT_LT(worker.share(), 0.012) << young_cost_ns << " ns, second " << second;
      }
    }
  }
}

TEST(PacingRule, AFullCollectionThatWasInVainDoesNotHoldBackYoungOnes) {
  Worker worker(100 * kMiB);
  worker.young_cost_ns = 2 * kMillisecondNs;
  worker.serve(3000, 0);
  worker.serve(1, 100 * kMiB);
  ASSERT_EQ(worker.counts[kOldest], 1);
  worker.serve(1000, 0, kMiB);
  EXPECT_LE(worker.most_garbage, 128 * kMiB);
}

TEST(PacingRule, GrowthThatIsSoonFreedBringsNoFullCollection) {
  Worker worker(50 * kMiB);
  worker.occasion = Occasion::kGrowth;
  for (int message = 0; message < 1000; ++message) {
    worker.serve(50, 10 * kMiB);
    worker.now.live_bytes -= 500 * kMiB;
    worker.serve(50, 0);
  }
  EXPECT_EQ(worker.counts[kOldest], 0);
}

TEST(PacingRule, AStructureThatWasInUseAsItGrewIsLookedAtAgainAfterGarbage) {
  Worker worker(20 * kMiB);
  worker.occasion = Occasion::kGrowth;
  worker.serve(10'000, 0);
  worker.serve(1000, 60 * kKiB);
  ASSERT_EQ(worker.counts[kOldest], 1);
  worker.garbage[kOldest] = 60'000 * kKiB;
  worker.serve(5000, 0);
  EXPECT_NE(worker.garbage[kOldest], 0U);
  worker.occasion = Occasion::kGarbage;
  worker.serve(100, 0);
  EXPECT_EQ(worker.garbage[kOldest], 0U);
}

TEST(PacingRule, FullCollectionsThatFindNothingGrowRarer) {
  Worker worker(20 * kMiB);
  worker.serve(100'000, 10 * kKiB);
  const int early = worker.counts[kOldest];
  worker.serve(100'000, 10 * kKiB);
  EXPECT_GE(early, 4);
  EXPECT_LE(worker.counts[kOldest] - early, 1);
}

TEST(PacingRule, OldGarbageIsCollectedInATenthOfTheTime) {
  Worker worker(50 * kMiB);
  worker.serve(20'000, 0, kMiB, kOldest);
  worker.most_garbage = 0;
  worker.serve(100'000, 0, kMiB, kOldest);
  EXPECT_LT(worker.share(), 0.101);
  EXPECT_LT(worker.most_garbage, 600 * kMiB);
}

TEST(PacingRule, AFullCollectionNeedsAStakeThatIsWorthItsPause) {
  Worker worker(kGiB);
  worker.serve(1'000'000, 0, 500, kOldest);
  EXPECT_EQ(worker.counts[kOldest], 0);
  worker.now.headroom_bytes = 100 * kMiB;
  worker.serve(1, 0);
  EXPECT_EQ(worker.counts[kOldest], 1);
}

}  // namespace
}  // namespace epochalloc::pacer
