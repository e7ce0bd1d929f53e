#include "alloc/backend/allowance.h"

#include <gtest/gtest.h>

namespace epochalloc {
namespace {

constexpr bool kSmall = false;
constexpr bool kLarge = true;

Allowance busy() {
  Allowance allowance;
  allowance.awake = true;
  allowance.small_demand_pages = 100;
  allowance.large_demand_pages = 700;
  allowance.small_warm_pages = 60;
  return allowance;
}

TEST(Allowance, FollowsEachPoolsDemandOnlyWhileAwake) {
  Allowance allowance = busy();
  EXPECT_EQ(allowance.keep_pages(kSmall), 100U);
  EXPECT_EQ(allowance.keep_pages(kLarge), 700U);
  EXPECT_EQ(allowance.total_pages(), 800U);
  allowance.awake = false;
  EXPECT_EQ(allowance.total_pages(), 0U);
}

TEST(Allowance, LargePagesGetWhatSmallOnesLeaveOfAFixedBudget) {
  Allowance allowance = busy();
  allowance.retain_pages = 200;
  EXPECT_EQ(allowance.keep_pages(kSmall), 200U);
  EXPECT_EQ(allowance.keep_pages(kLarge), 140U);
  EXPECT_EQ(allowance.total_pages(), 200U);
}

TEST(Allowance, TheCapOverridesEvenAFloor) {
  Allowance allowance = busy();
  allowance.sparing = true;
  allowance.floor_pages = 2 * Allowance::kSparingPages;
  allowance.awake = false;
  EXPECT_EQ(allowance.least_pages(kLarge), allowance.floor_pages);
  allowance.cap_pages = 80;
  EXPECT_EQ(allowance.least_pages(kLarge), 20U);
  EXPECT_EQ(allowance.total_pages(), 80U);
}

}  // namespace
}  // namespace epochalloc
