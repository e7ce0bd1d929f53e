// Records of sound and faulty workers, alone and in families, and what is found in them.
#include <gmock/gmock.h>

#include <random>

#include "alloc/record/tooth_watch.h"
#include "tests/alloc/diagnosis/worker.h"

namespace epochalloc::diagnosis {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

constexpr StackId kLeakLine = 10;
constexpr StackId kCacheLine = 20;

// One message in four is a report, and leaks.
void serve(Worker& worker, size_t leak_bytes, int messages = 400) {
  for (int number = 0; number < messages; ++number) {
    const std::string label = number % 4 == 0 ? "report" : "ping";
    if (label == "report" && leak_bytes != 0) worker.allocate(kLeakLine, leak_bytes, label);
    worker.end_message(label);
  }
}

uint32_t line_of(const Site& site) { return site.place.frames()[site.place.stack().site].position; }

TEST(Findings, ALeaksRateIsForTheLabelThatLeaks) {
  Worker worker;
  serve(worker, kMiB);
  const Judged judged{&worker};
  EXPECT_THAT(judged.codes(), ElementsAre(Code::kLeak));
  EXPECT_EQ(judged.first().label, "report");
  EXPECT_NEAR(judged.first().bytes_per_message() / kMiB, 1, 0.05);
}

TEST(Findings, TwoLabelsThatLeakHaveARateAndAHolderEach) {
  Worker worker;
  for (int number = 0; number < 600; ++number) {
    const std::string label = number % 4 == 0 ? "rare" : "common";
    worker.allocate(label == "rare" ? kLeakLine : kCacheLine, label == "rare" ? 4 * kMiB : kMiB,
                    label);
    worker.end_message(label);
  }
  worker.add_holder("app.RARE[...] -> bytes", kLeakLine);
  worker.add_holder("app.COMMON[...] -> bytes", kCacheLine);
  const Judged judged{&worker};
  ASSERT_THAT(judged.codes(), ElementsAre(Code::kLeak, Code::kLeak));
  EXPECT_NEAR(judged.diagnosis.findings[0].bytes_per_message() / kMiB, 4, 0.2);
  EXPECT_NEAR(judged.diagnosis.findings[1].bytes_per_message() / kMiB, 1, 0.05);
  EXPECT_THAT(judged.text(), HasSubstr("Remove entries from app.COMMON "));
}

TEST(Findings, ALineThatLeaksUnderEveryLabelBlamesNone) {
  Worker worker;
  for (int number = 0; number < 400; ++number) {
    worker.allocate(kLeakLine, kMiB, std::to_string(number % 5));
    worker.end_message(std::to_string(number % 5));
  }
  const Judged judged{&worker};
  EXPECT_EQ(judged.first().label, "");
  EXPECT_NEAR(judged.first().bytes_per_message() / kMiB, 1, 0.05);
}

TEST(Findings, ALeakIsToldFromALargerCacheThatIsFull) {
  Worker worker;
  for (int number = 0; number < 600; ++number) {
    worker.allocate(kCacheLine, kMiB);
    if (number >= 100) worker.free_oldest(kCacheLine);
    worker.allocate(kLeakLine, 128 * kKiB);
    worker.end_message();
  }
  const Judged judged{&worker};
  EXPECT_EQ(judged.first().code, Code::kLeak);
  EXPECT_EQ(line_of(judged.first().sites[0]), kLeakLine);
}

TEST(Findings, ABacklogIsALeakThoughNoBlockOfItGrowsOld) {
  Worker worker;
  for (int number = 0; number < 600; ++number) {
    worker.allocate(kLeakLine, kMiB);
    if (number % 10 != 0) worker.free_oldest(kLeakLine);
    worker.end_message();
  }
  EXPECT_THAT(Judged{&worker}.codes(), ElementsAre(Code::kLeak));
}

TEST(Findings, AFullCacheAndBurstsAreSteadyWheneverTheyAreAsked) {
  Worker worker;
  std::mt19937 random(1);
  for (int number = 0, in_flight = 0; number < 700; ++number) {
    worker.allocate(kCacheLine, (100 + random() % 300) * kKiB);
    if (number >= 100) worker.free_oldest(kCacheLine);
    const int wanted = number % 100 >= 70 ? 40 : 4;
    for (; in_flight < wanted; ++in_flight) worker.allocate(kLeakLine, kMiB);
    for (; in_flight > wanted; --in_flight) worker.free_oldest(kLeakLine);
    worker.end_message();
    if (number < 280 || number % 7 != 0) continue;
    ASSERT_THAT(Judged{&worker}.codes(), ElementsAre(Code::kSteady)) << number;
  }
}

TEST(Findings, FreeMemoryIsNamedForWhatKeepsIt) {
  Worker fragmented;
  Worker cached;
  fragmented.now.fragmented_bytes = cached.now.cached_bytes = 100 * kMiB;
  serve(fragmented, 0);
  serve(cached, 0);
  EXPECT_THAT(Judged{&fragmented}.codes(), ElementsAre(Code::kFragmentation));
  EXPECT_THAT(Judged{&cached}.text(), HasSubstr("EPOCHALLOC_RETAIN"));
}

TEST(Findings, ThreadsThatWereNeverJoinedAreCountedWithTheirDescriptors) {
  Worker worker;
  Snapshot& snapshot = worker.snapshot;
  for (uint32_t number = 1; number <= 400; ++number) {
    worker.outside_bytes += 128 * kKiB;
    snapshot.counts = {
        .threads = 1, .thread_stacks = number, .descriptors = 2 * number, .unused = 0};
    worker.end_message();
  }
  snapshot.mappings[snapshot.mapping_count++] = {0, 0, 50 * kMiB, 30 * kMiB, "thread stacks"};
  const std::string text = Judged{&worker}.text();
  for (const char* words :
       {"outside: ", "pthread_join", "400 thread stacks (+", "800 descriptors"}) {
    EXPECT_THAT(text, HasSubstr(words));
  }
}

// Live memory at every 16 ms, for 20 s.
Code code_of_unmarked(const std::function<uint64_t(uint64_t)>& live_mib_at) {
  Worker worker;
  ToothWatch watch;
  for (uint64_t step = 0; step < 1250; ++step) {
    watch.follow(worker.snapshot.teeth, live_mib_at(step) * kMiB, step * ToothWatch::kPeriodNs);
    if (step % 25 == 0) worker.work(25 * ToothWatch::kPeriodNs);
  }
  return Judged{&worker}.first().code;
}

TEST(Findings, AQuickSawtoothWithNoEpochsIsToldFromLargeMessages) {
  EXPECT_EQ(code_of_unmarked([](uint64_t step) { return 50 + 2 * (step % 40); }), Code::kSawtooth);
  const auto uneven = [](uint64_t step) { return 50 + (1 + step / 40 % 3) * (step % 40); };
  const auto brief = [](uint64_t step) { return 50 + 20 * (step % 8); };
  const auto falls_slowly = [](uint64_t step) {
    return 50 + 2 * std::min(step % 80, 80 - step % 80);
  };
  EXPECT_EQ(code_of_unmarked(uneven), Code::kSteady);
  EXPECT_EQ(code_of_unmarked(brief), Code::kSteady);
  EXPECT_EQ(code_of_unmarked(falls_slowly), Code::kSteady);
}

class Service : public testing::Test {
 public:
  // It loads 200 MiB, with no epochs, just before it forks.
  Service() {
    for (int step = 0; step < 100; ++step) {
      parent.allocate(kCacheLine, 2 * kMiB);
      parent.work(20 * kMillisecondNs);
    }
    for (int count = 0; count < 3; ++count) children.emplace_back(parent);
  }
  Judged judge() const { return {&parent, &children[0], &children[1], &children[2]}; }

  Worker parent;
  std::deque<Worker> children;
};

TEST_F(Service, IsSteadyThoughItsParentHasJustLoaded) {
  for (Worker& child : children) serve(child, 0);
  EXPECT_THAT(judge().codes(), ElementsAre(Code::kSteady));
}

TEST_F(Service, LeaksIfItsParentGoesOnGrowing) {
  for (Worker& child : children) serve(child, 0);
  for (int step = 0; step < 400; ++step) {
    parent.allocate(kLeakLine, kMiB);
    parent.work();
  }
  EXPECT_THAT(judge().text(), HasSubstr("1 of 4 processes"));
}

TEST_F(Service, HasOneFindingAndOneHolderForAllItsChildren) {
  for (Worker& child : children) {
    serve(child, kMiB);
    child.add_holder("app.REPORTS[...] -> bytes", kLeakLine);
    child.add_holder("app.MODEL -> bytes", kCacheLine);
    child.allocate(30, 256 * kKiB);
    child.add_holder("re._cache[...] -> Pattern", 30);
  }
  const Judged judged = judge();
  EXPECT_THAT(judged.codes(), ElementsAre(Code::kLeak));
  EXPECT_EQ(judged.first().processes.size(), 3U);
  EXPECT_NEAR(judged.first().bytes_per_message() / kMiB, 1, 0.05);
  // What the children share counts once, and a single sample is no holder.
  ASSERT_EQ(judged.diagnosis.holders.size(), 2U);
  EXPECT_EQ(judged.diagnosis.holders[0].site.live_bytes, 300 * kMiB);
  EXPECT_EQ(judged.diagnosis.holders[1].site.live_bytes, 200 * kMiB);
  EXPECT_THAT(judged.text(),
              testing::ContainsRegex("^leak: [^\n]*\"report\"[^\n]*\nHolder: "
                                     "app.REPORTS[^\n]*\nAllocated at: app.py:10 in handle\n"
                                     "What to do: Remove entries from app.REPORTS "));
}

TEST_F(Service, CopyingHidesNoLeak) {
  for (Worker& child : children) {
    serve(child, 128 * kKiB);
    child.snapshot.copying.inherited_bytes = child.snapshot.copying.copied_bytes = 200 * kMiB;
  }
  EXPECT_THAT(judge().codes(), ElementsAre(Code::kLeak, Code::kCopied));
}

TEST(Advice, FollowsFromTheHolder) {
  for (const auto& [path, cure] :
       {std::pair("app.KEPT[...] -> Tensor, a view of 1.0 MiB", "clone()"),
        {"app.LOSSES[...] -> Tensor, with its autograd graph", "detach()"},
        {"app.ERROR -> traceback -> frame of run", "stored exception"},
        {"app.Job.run -> lru_cache -> tuple[0]", "maxsize"},
        {"cyclic garbage (A -> B -> A)", "weak reference"},
        {"held by native code -> Box", "Py_DECREF"},
        {"held by native code", "a free is missing"}}) {
    Worker worker;
    serve(worker, kMiB);
    worker.add_holder(path, kLeakLine);
    const std::string text = Judged{&worker}.text();
    EXPECT_THAT(text, HasSubstr(cure));
    EXPECT_THAT(text, Not(HasSubstr("--holders")));
  }
}

}  // namespace
}  // namespace epochalloc::diagnosis
