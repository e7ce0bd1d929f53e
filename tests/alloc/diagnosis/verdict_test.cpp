// Histories of days, which no real test can wait for.
#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <memory>
#include <random>

#include "alloc/diagnosis/wording.h"
#include "alloc/sampling/history.h"

namespace epochalloc::diagnosis {
namespace {

constexpr int kHour = 60;
constexpr int kDay = 24 * kHour;

// One reading a minute. Each 4 MiB of live memory is a sample, and the newest are freed first.
std::unique_ptr<Snapshot> live_for(int minutes, const std::function<int(int)>& live_mib,
                                   uint64_t epochs_per_minute = 100) {
  auto snapshot = std::make_unique<Snapshot>();
  snapshot->pid = 1;
  for (int minute = 0; minute < minutes; ++minute) {
    Point point{};
    point.work_ns = point.time_ns = 60 * kSecondNs * minute;
    point.epochs = epochs_per_minute * minute;
    point.kernel_bytes = point.live_bytes = static_cast<int64_t>(live_mib(minute) * kMiB);
    add_point(*snapshot, point);
    const auto wanted = static_cast<uint32_t>(point.live_bytes / (4 * kMiB));
    for (uint32_t index = snapshot->sample_count; index < wanted; ++index) {
      snapshot->samples[index].weight_bytes = 4 * kMiB;
      snapshot->samples[index].born_ns = point.time_ns;
    }
    snapshot->sample_count = wanted;
  }
  return snapshot;
}

Code code_of(const Snapshot& snapshot, uint64_t silent_ns) {
  return examine({snapshot, 1, silent_ns})[0].code;
}

Code verdict_of(int minutes, const std::function<int(int)>& live_mib) {
  return code_of(*live_for(minutes, live_mib), 0);
}

std::string advice_on(const Snapshot& snapshot) {
  const Process process{snapshot};
  Symbols symbols(Symbols::Depth::kNone);
  return Wording{diagnose({&process, 1}), symbols, std::nullopt}.text();
}

// Gives every sample one stack, of one Python frame.
void allocate_all_at(Snapshot& snapshot, std::string_view file, Domain domain) {
  std::ranges::copy(file, snapshot.texts + kTextCellBytes);
  snapshot.stacks[kFirstRealStack].depth = 1;
  snapshot.stacks[kFirstRealStack].frames[0] = {1, 1, 7};
  for (Sample& sample : snapshot.samples) {
    sample.stack = kFirstRealStack;
    sample.domain = static_cast<uint8_t>(domain);
  }
}

int daily_load(int minute) { return 500 + std::abs(minute % kDay - kDay / 2); }

TEST(Verdict, ASlowLeakShowsThroughBurstsAtItsTrueRate) {
  const auto snapshot = live_for(
      7 * kDay, [](int minute) { return 500 + minute / 20 + (minute % 50 < 20 ? 900 : 0); });
  const Finding finding = examine({*snapshot})[0];
  EXPECT_EQ(finding.code, Code::kLeak);
  EXPECT_NEAR(finding.bytes_per_minute / kMiB, 0.05, 0.005);
  EXPECT_NEAR(finding.bytes_per_message() * 100, finding.bytes_per_minute, 1);
}

TEST(Verdict, AGapInTheReadingsNeitherHidesALeakNorMakesOneOfAJump) {
  constexpr int kReadings = 60;
  constexpr int kGap = 14;
  for (int first = 1; first + kGap < kReadings; ++first) {
    const auto verdict_with_gap = [&](const std::function<int(int)>& live_mib) {
      const auto snapshot = live_for(kReadings, live_mib);
      Point* const points = snapshot->points;
      std::copy(points + first + kGap, points + kReadings, points + first);
      snapshot->point_count -= kGap;
      return code_of(*snapshot, 0);
    };
    EXPECT_EQ(verdict_with_gap([](int minute) { return 100 + 8 * minute; }), Code::kLeak) << first;
    EXPECT_EQ(verdict_with_gap([&](int minute) { return minute < first ? 100 : 500; }),
              Code::kSteady)
        << first;
  }
}

TEST(Verdict, ALeakThatBeganLateInALongLifeIsFound) {
  const auto live_mib = [](int minute) { return 500 + 2 * std::max(minute - 9 * kDay, 0); };
  EXPECT_EQ(verdict_of(9 * kDay + 8 * kHour, live_mib), Code::kLeak);
}

TEST(Verdict, ADailyCycleIsSteadyAtEveryHour) {
  for (int hour = 0; hour < 24; ++hour) {
    EXPECT_EQ(verdict_of(3 * kDay + hour * kHour, daily_load), Code::kSteady) << hour;
  }
}

TEST(Verdict, ACacheIsALeakUntilSoonAfterItIsFull) {
  const auto live_mib = [](int minute) { return std::min(minute, 1000); };
  EXPECT_EQ(verdict_of(900, live_mib), Code::kLeak);
  EXPECT_EQ(verdict_of(1200, live_mib), Code::kSteady);
}

TEST(Verdict, GrowthThatSlowsIsToldFromALeakAfterWarmingUp) {
  const auto saturating = [](int minute) {
    return 1000 - static_cast<int>(900 * std::exp(-minute / 300.0));
  };
  EXPECT_EQ(verdict_of(600, saturating), Code::kSlowing);
  const auto warmed_up = [](int minute) { return 3 * std::min(minute, 250) + minute / 2; };
  EXPECT_EQ(verdict_of(800, warmed_up), Code::kLeak);
}

TEST(Verdict, AKnownCacheIsNamedWithItsBoundButKeptTensorsAreALeak) {
  const auto snapshot = live_for(300, [](int minute) { return 100 + minute; });
  allocate_all_at(*snapshot, "torch/nn/modules/linear.py", Domain::kMalloc);
  EXPECT_EQ(code_of(*snapshot, 0), Code::kFillingKnownCache);
  EXPECT_NE(advice_on(*snapshot).find("ONEDNN_PRIMITIVE_CACHE_CAPACITY"), std::string::npos);
  allocate_all_at(*snapshot, "torch/nn/modules/linear.py", Domain::kTorch);
  EXPECT_EQ(code_of(*snapshot, 0), Code::kLeak);
}

TEST(Verdict, ASawtoothIsNeverSteady) {
  for (int minutes = 130; minutes < 400; ++minutes) {
    const auto snapshot = live_for(minutes, [](int minute) { return 325 + 3 * (minute % 60); });
    ASSERT_EQ(code_of(*snapshot, 0), Code::kSawtooth) << minutes;
  }
}

TEST(Verdict, HighLevelMemoryPointsToItsSiteAndItsLibrary) {
  const auto snapshot = live_for(300, [](int /*minute*/) { return 400; });
  allocate_all_at(*snapshot, "onnxruntime/session.py", Domain::kMalloc);
  const std::string advice = advice_on(*snapshot);
  for (const char* words : {"session.py:7", "enable_cpu_mem_arena"}) {
    EXPECT_NE(advice.find(words), std::string::npos) << advice;
  }
}

TEST(Verdict, PythonObjectsAreNotSaidToSkipAFree) {
  const auto snapshot = live_for(300, [](int minute) { return 100 + minute; });
  for (const Domain domain : {Domain::kPython, Domain::kTorch, Domain::kMalloc}) {
    allocate_all_at(*snapshot, "module.so", domain);
    snapshot->stacks[kFirstRealStack].native = 1;
    EXPECT_EQ(advice_on(*snapshot).find("skips") != std::string::npos, domain == Domain::kMalloc);
  }
}

TEST(Verdict, NoiseRaisesNoAlarm) {
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
    const auto live_mib = [&](int /*minute*/) { return static_cast<int>(100 + random() % 400); };
    ASSERT_EQ(verdict_of(40 + round % 100, live_mib), Code::kSteady) << round;
  }
}

TEST(Verdict, UnmarkedGrowthThatStoppedLongAgoWasLoading) {
  const auto snapshot = live_for(
      kHour, [](int minute) { return 10 * minute; }, 0);
  EXPECT_EQ(code_of(*snapshot, kSecondNs), Code::kLeak);
  EXPECT_EQ(code_of(*snapshot, 7200 * kSecondNs), Code::kSteady);
}

}  // namespace
}  // namespace epochalloc::diagnosis
