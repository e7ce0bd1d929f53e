// The rule's promise: giving memory back costs a share of busy time, and within that it is lean.
#include <random>

#include "tests/alloc/support/test_heap.h"

namespace epochalloc::test {
namespace {

constexpr size_t kMiBPages = pages_for(kMiB);

PoolCosts repeating(size_t pages, int times, float page_price_ns) {
  PoolCosts costs{.curve = {}, .page_price_ns = page_price_ns};
  for (int time = 0; time < times; ++time) costs.curve.add_cycle(pages, pages);
  return costs;
}

TEST(Rule, DemandSeenOnceEarnsNoBudget) {
  EXPECT_EQ(choose_budgets({repeating(500 * kMiBPages, 1, 1e4), {}}, 0)[0], kMiBPages / 2);
}

TEST(Rule, KeepsTheLeastWhoseRefaultsFitTheAllowance) {
  // Ten refaults of whatever is not kept, at a millisecond a MiB.
  const PoolCosts costs = repeating(64 * kMiBPages, 11, 1e6F / kMiBPages);
  EXPECT_EQ(choose_budgets({costs, {}}, 0)[0], 64 * kMiBPages);
  EXPECT_EQ(choose_budgets({costs, {}}, 165e6)[0], 48 * kMiBPages);
  EXPECT_EQ(choose_budgets({costs, {}}, 640e6)[0], kMiBPages / 2);
}

TEST(Rule, SpendsTheAllowanceWhereMemoryIsCheapestToGetBack) {
  const Budgets budgets = choose_budgets({repeating(64 * kMiBPages, 11, 1e6F / kMiBPages),
                                          repeating(64 * kMiBPages, 11, 1e5F / kMiBPages)},
                                         65e6);
  EXPECT_EQ(budgets, (Budgets{64 * kMiBPages, kMiBPages / 2}));
}

TEST(Rule, DoesNotSpendItsWholeAllowanceOnASmallSaving) {
  // Releasing all of each would just fit.
  const auto budget_for = [](size_t mib, size_t used_mib) {
    const float page_price_ns = 1e7F / static_cast<float>(mib * kMiBPages);
    return choose_budgets({repeating(mib * kMiBPages, 11, page_price_ns), {}}, 1e8,
                          used_mib * kMiBPages)[0];
  };
  EXPECT_EQ(budget_for(3, 0), 3 * kMiBPages);
  EXPECT_EQ(budget_for(5, 0), kMiBPages / 2);
  EXPECT_EQ(budget_for(14, 128), 14 * kMiBPages);
  EXPECT_EQ(budget_for(20, 128), kMiBPages / 2);
  EXPECT_EQ(budget_for(40, 100'000), kMiBPages / 2);
}

TEST(Rule, AnOverspendShrinksTheAllowanceUntilItIsPaidBack) {
  Allowance thrifty;
  Allowance indebted;
  thrifty.advance(1e9, 0, 0.1F);
  indebted.advance(1e9, 6e8, 0.1F);
  for (int second = 0; second < 5; ++second) {
    EXPECT_LT(indebted.nanoseconds(), thrifty.nanoseconds() * 2 / 3);
    for (Allowance* allowance : {&thrifty, &indebted}) allowance->advance(1e9, 0, 0.1F);
  }
  EXPECT_FLOAT_EQ(indebted.nanoseconds(), thrifty.nanoseconds());
}

enum class Marks : uint8_t { kEpochs, kOverlapping, kNone };

struct Outcome {
  double share;  // of all time, spent on releasing and refaulting
  double cached_mib;
};

// Messages of 1 to 32 MiB, each with 10 ms of work. Every page of theirs is faulted in by the heap,
// and so shows on the fake clock.
Outcome run_worker(double share, Marks marks, uint64_t fault_page_ns = 2000) {
  Settings settings;
  settings.release_share = share;
  TestHeap heap(settings);
  heap.os.fault_page_ns = fault_page_ns;
  heap.os.faults_really = false;
  std::mt19937 random(1);
  constexpr int kWarmUp = 300;
  constexpr int kMessages = 1000;
  constexpr uint64_t kWorkNs = 10 * kMillisecondNs;
  uint64_t start_ns = 0;
  double cached_mib = 0;
  epochalloc_epoch previous{};
  for (int message = -kWarmUp; message < kMessages; ++message) {
    if (message == 0) start_ns = heap.os.now_ns();
    epochalloc_epoch epoch = marks == Marks::kNone ? epochalloc_epoch{} : heap.begin_epoch();
    if (marks == Marks::kOverlapping)
      heap.end_epoch(std::exchange(previous, std::exchange(epoch, {})));
    std::vector<void*> blocks(1 + random() % (random() % 8 == 0 ? 32 : 8));
    for (void*& block : blocks) block = heap.allocate({Domain::kTorch, kMiB + kPageBytes});
    heap.work(kWorkNs);
    for (void* block : blocks) heap.free(block);
    heap.end_epoch(epoch);
    if (message >= 0) cached_mib += static_cast<double>(heap.ledger().cached_bytes) / kMiB;
  }
  const auto total_ns = static_cast<double>(heap.os.now_ns() - start_ns);
  return {1 - kMessages * kWorkNs / total_ns, cached_mib / kMessages};
}

class Promise : public testing::TestWithParam<Marks> {};
INSTANTIATE_TEST_SUITE_P(, Promise,
                         testing::Values(Marks::kEpochs, Marks::kOverlapping, Marks::kNone));

TEST_P(Promise, TheShareIsKeptToAndIsUsed) {
  double cached_mib = 33;
  for (const double share : {0.02, 0.1, 0.2}) {
    const Outcome outcome = run_worker(share, GetParam());
    EXPECT_LE(outcome.share, share * 1.05);
    EXPECT_GE(outcome.share, share / 2);
    EXPECT_LT(outcome.cached_mib, std::exchange(cached_mib, outcome.cached_mib)) << share;
  }
}

TEST_P(Promise, ItHoldsWhereFaultsAreTenTimesAsDear) {
  EXPECT_LE(run_worker(0.1, GetParam(), 20'000).share, 0.1 * 1.05);
}

TEST(Share, AShareOfNothingKeepsAllThatRecurs) {
  const Outcome outcome = run_worker(0, Marks::kEpochs);
  EXPECT_LT(outcome.share, 0.002);
  EXPECT_GT(outcome.cached_mib, 28);
}

TEST(Share, BurstsThatAreSecondsApartKeepToItToo) {
  TestHeap heap;
  heap.os.faults_really = false;
  const auto message = [&](size_t mib) {
    const auto epoch = heap.begin_epoch();
    std::vector<void*> blocks(mib / 2);
    for (void*& block : blocks) block = heap.allocate({Domain::kTorch, 2 * kMiB});
    heap.work(100 * kMillisecondNs);
    for (void* block : blocks) heap.free(block);
    heap.end_epoch(epoch);
  };
  message(500);
  const uint64_t start_ns = heap.os.now_ns();
  constexpr int kMessages = 600;
  for (int count = 1; count <= kMessages; ++count) message(count % 20 == 0 ? 500 : 2);
  // Releasing every burst would take 15%.
  const auto total_ns = static_cast<double>(heap.os.now_ns() - start_ns);
  EXPECT_LE(1 - kMessages * 100 * kMillisecondNs / total_ns, Settings{}.release_share * 1.05);
}

TEST(Refaults, AreCountedAndPricedButFirstFaultsAreNot) {
  TestHeap heap(retaining(0));
  const auto message = [&] {
    const auto epoch = heap.begin_epoch();
    heap.free(heap.allocate({Domain::kTorch, 8 * kMiB}));
    heap.end_epoch(epoch);
  };
  message();
  EXPECT_EQ(heap.costs().refaulted_bytes, 0U);
  message();
  EXPECT_EQ(heap.costs().refaulted_bytes, 8 * kMiB);
  EXPECT_EQ(heap.heap.pages().total(&PoolCounters::refault_ns),
            8 * kMiBPages * heap.os.fault_page_ns);
}

TEST(Bounds, TheCeilingOverridesEvenTheFloor) {
  TestHeap heap(retaining(0));
  Retention& retention = heap.heap.scavenger().retention();
  retention.set_floor(8 * kMiBPages);
  heap.serve(16 * kMiB, 2 * kMiB);
  heap.purge();
  EXPECT_EQ(heap.ledger().cached_bytes, 8 * kMiB);
  retention.set_ceiling(kMiBPages);
  heap.heap.scavenger().release_over_ceiling();
  EXPECT_LE(heap.ledger().cached_bytes, kMiB);
}

TEST(Bounds, LargePagesGetWhatSmallOnesLeaveOfAFixedBudget) {
  TestHeap heap(retaining(12 * kMiB));
  heap.serve(8 * kMiB, 64 * kKiB);
  heap.serve(16 * kMiB, 2 * kMiB);
  EXPECT_GE(heap.heap.pages().pool(kSmallPool).releasable_pages(), 7 * kMiBPages);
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

}  // namespace
}  // namespace epochalloc::test
