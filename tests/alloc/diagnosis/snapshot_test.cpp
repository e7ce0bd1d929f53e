#include <gtest/gtest.h>

#include <memory>
#include <random>
#include <vector>

#include "alloc/diagnosis/reading.h"
#include "alloc/format/library.h"
#include "alloc/sampling/history.h"

namespace epochalloc::records {
namespace {

class Published : public testing::Test {
 public:
  Published() {
    for (size_t index = 0; index < 2; ++index) {
      for (uint64_t step = 0; step < 50; ++step) {
        Point point{step * kSecondNs, step * kSecondNs, step, 0, 0, 0, 0, 0, 0, 0, 0, 0};
        point.live_bytes = static_cast<int64_t>(step * kMiB);
        add_point(slots[index].snapshot, point);
      }
      slots[index].snapshot.sample_count = 20;
      slots[index].seal(index + 1);
    }
  }

  Fault read(size_t length = kPublishedBytes) {
    return read_published({reinterpret_cast<const char*>(slots.data()), length}, *result);
  }

  std::vector<Slot> slots{2};
  std::unique_ptr<Slot> result = std::make_unique<Slot>();
};

TEST_F(Published, TheNewestWholeSlotIsRead) {
  ASSERT_EQ(read(), Fault::kNone);
  EXPECT_EQ(result->serial, 2U);
  ASSERT_EQ(read(kPublishedBytes - 1), Fault::kNone);
  EXPECT_EQ(result->serial, 1U);
  slots[1].snapshot.texts[1000] = 'x';
  ASSERT_EQ(read(), Fault::kNone);
  EXPECT_EQ(result->serial, 1U);
  slots[0].snapshot.pid = 5;
  EXPECT_EQ(read(), Fault::kDamaged);
}

TEST_F(Published, EachFaultIsToldApart) {
  EXPECT_EQ(read(sizeof(Slot) - 1), Fault::kCutOff);
  ++slots[0].version;
  EXPECT_EQ(read(), Fault::kOtherVersion);
  slots[0].magic[0] = 'E';
  EXPECT_EQ(read(), Fault::kForeign);
}

TEST_F(Published, WhateverPassesTheChecksumIsRefusedOrSafeToJudge) {
  std::mt19937_64 random(1);
  static int answers = 0;
  int refused = 0;
  for (int round = 0; round < 500; ++round) {
    slots[0] = slots[1];
    auto* bytes = reinterpret_cast<unsigned char*>(&slots[0].snapshot);
    const size_t reach = round % 2 == 0 ? sizeof(Snapshot) : offsetof(Snapshot, mappings);
    for (int change = 0; change < 8; ++change) bytes[random() % reach] = random();
    slots[0].seal(1);
    if (read(sizeof(Slot)) != Fault::kNone) {
      ++refused;
      continue;
    }
    const epochalloc_diagnosis_input input{
        reinterpret_cast<const char*>(slots.data()), sizeof(Slot), 0, 0, 0, "", true};
    epochalloc_diagnosis_answer("verdict", &input, 1, 0, [](const char* json) {
      answers += std::string_view(json).starts_with(R"({"verdict")") ? 1 : 0;
    });
  }
  EXPECT_EQ(answers + refused, 500);
  EXPECT_GT(refused, 50);
  EXPECT_LT(refused, 450);
}

// A change here needs a new version.
TEST(Format, IsThatOfItsVersion) {
  EXPECT_EQ(std::pair(kSnapshotVersion, kPublishedBytes), std::pair(3U, size_t{381'280}));
}

}  // namespace
}  // namespace epochalloc::records
