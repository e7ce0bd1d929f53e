#include <gtest/gtest.h>

#include "alloc/base/time_share.h"
#include "alloc/compat/ucx_watch.h"
#include "alloc/os/limit_policy.h"

namespace epochalloc {
namespace {

TEST(CacheAllowance, IsWhatOtherUseLeavesBelowTheMark) {
  EXPECT_EQ(cache_ceiling({1000, 0}, 0), 850U);
  EXPECT_EQ(cache_ceiling({1000, 800}, 0), 50U);
  EXPECT_EQ(cache_ceiling({1000, 850}, 0), 0U);
  EXPECT_EQ(cache_ceiling({1000, 5000}, 100), 0U);
}

TEST(CacheAllowance, DoesNotChangeAsTheCacheItselfComesAndGoes) {
  for (const uint64_t cached : {0, 100, 700}) {
    EXPECT_EQ(cache_ceiling({1000, 600 + cached}, cached), 250U);
  }
  // The ledger counts pages that were never touched, and the kernel does not.
  EXPECT_EQ(cache_ceiling({1000, 10}, 500), 850U);
}

TEST(NextLook, ComesSoonerNearTheLimit) {
  EXPECT_EQ(next_look_delay_ns(0, kGiB), 10 * kMillisecondNs);
  EXPECT_EQ(next_look_delay_ns(5'000'000'000, 1'000'000'000), kSecondNs);
  EXPECT_EQ(next_look_delay_ns(UINT64_MAX, 0), 5 * kSecondNs);
}

TEST(NeverReleased, HoldsAYearOfBusyReleasesToAFewAMinute) {
  constexpr uint64_t kMinutes = uint64_t{365} * 24 * 60;
  uint64_t calls = 0;
  for (uint64_t minute = 0; minute < kMinutes; ++minute) {
    if (never_released_bytes(calls, minute * 60 * kSecondNs) < 8 * kGiB) calls += 1000;
  }
  EXPECT_LT(calls, 7 * kMinutes);
}

TEST(NeverReleased, StaysAtItsLeastWhereReleasesAreRare) {
  EXPECT_EQ(never_released_bytes(500, 0), 16 * kMiB);
  EXPECT_EQ(never_released_bytes(100'000, 1'000'000 * kSecondNs), 16 * kMiB);
  EXPECT_GT(never_released_bytes(UINT64_MAX, 0), 1024 * kGiB);
}

TEST(TimeShare, SavesUpOnlySoMuch) {
  TimeShare share(50, kSecondNs);
  uint64_t spent_ns = 0;
  const uint64_t start_ns = 1000 * kSecondNs;
  for (uint64_t now_ns = start_ns; now_ns < start_ns + 9 * kSecondNs; now_ns += kMillisecondNs) {
    if (!share.allows(now_ns)) continue;
    share.charge(now_ns, kMillisecondNs);
    spent_ns += kMillisecondNs;
  }
  EXPECT_EQ(spent_ns, 10 * kSecondNs / 50);
}

TEST(TimeShare, AnHourSpentStoppedIsNotPaidForFiftyTimes) {
  TimeShare share(50, kSecondNs);
  share.charge(1000 * kSecondNs, 3600 * kSecondNs);
  EXPECT_TRUE(share.allows(4600 * kSecondNs));
}

TEST(UcxHooks, AreKnownByTheLibrarysName) {
  EXPECT_TRUE(maps_ucx_hooks("7f00-7f10 r-xp 00000000 08:01 12 /usr/lib/libucm.so.0.0.0"));
  EXPECT_TRUE(
      maps_ucx_hooks("7f00-7f10 r-xp 0 08:01 12 /a b/nixl.libs/libucm-1f2e.so.0 (deleted)"));
  EXPECT_FALSE(maps_ucx_hooks("7f00-7f10 r-xp 00000000 08:01 12 /opt/libucm.so/libm.so.6"));
  EXPECT_FALSE(maps_ucx_hooks("7f00-7f10 r-xp 00000000 08:01 12 /usr/lib/libucmap.so"));
  EXPECT_FALSE(maps_ucx_hooks("7f00-7f10 rw-p 00000000 00:00 0"));
}

}  // namespace
}  // namespace epochalloc
