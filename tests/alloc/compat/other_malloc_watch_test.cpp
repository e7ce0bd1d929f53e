// The cost of looking after another allocator, on a clock that only the test moves.
#include "alloc/compat/other_malloc_watch.h"

#include "tests/alloc/support/test_heap.h"

namespace epochalloc {
namespace {

// It has always cached more, and each call to it is slow.
class SlowMalloc final : public OtherMalloc {
 public:
  explicit SlowMalloc(test::FakeOs& os) : os_(os) {}

  OtherFigures figures() override {
    spend(5 * kMillisecondNs);
    return {kGiB, 64 * kMiB};
  }
  void purge() override {
    spend(20 * kMillisecondNs);
    ++purges;
  }

  uint64_t spent_ns = 0;
  size_t purges = 0;

 private:
  void spend(uint64_t duration_ns) {
    os_.advance(duration_ns);
    spent_ns += duration_ns;
  }

  test::FakeOs& os_;
};

class OtherMallocWatchTest : public testing::Test {
 protected:
  OtherMallocWatchTest() { watch.attach(&other); }

  // The allocator's share of ten minutes in which `call` is made each 10 ms.
  template <class Call>
  double share_with(Call call) {
    constexpr uint64_t kRunNs = 600 * kSecondNs;
    for (const uint64_t end_ns = heap.os.now_ns() + kRunNs; heap.os.now_ns() < end_ns;) {
      call();
      heap.os.advance(10 * kMillisecondNs);
    }
    return static_cast<double>(std::exchange(other.spent_ns, 0)) / kRunNs;
  }

  test::TestHeap heap;
  SlowMalloc other{heap.os};
  OtherMallocWatch watch{heap.os, heap.heap.pages()};
};

TEST_F(OtherMallocWatchTest, EachReasonHasItsOwnShareOfTime) {
  EXPECT_NEAR(share_with([&] { watch.measure(); }), 0.02, 0.002);
  EXPECT_EQ(other.purges, 0U);
  EXPECT_NEAR(share_with([&] { watch.purge_if_due(0); }), 0.02, 0.002);
  EXPECT_NEAR(share_with([&] { watch.purge_when_idle(0); }), 0.02, 0.002);
  EXPECT_NEAR(share_with([&] { watch.purge_on_request(0); }), 0.1, 0.01);
}

TEST_F(OtherMallocWatchTest, AnIdlePurgeThatHasToWaitSaysSo) {
  while (watch.purge_when_idle(0)) ASSERT_LT(other.purges, 100U);
  const size_t purges = other.purges;
  heap.os.advance(60 * kSecondNs);
  EXPECT_TRUE(watch.purge_when_idle(0));
  EXPECT_EQ(other.purges, purges + 1);
}

TEST_F(OtherMallocWatchTest, ACacheWithinItsAllowanceIsLeft) {
  watch.purge_if_due(64 * kMiB);
  EXPECT_EQ(other.purges, 0U);
  EXPECT_EQ(watch.ledger().cached_bytes, 64 * kMiB);
}

}  // namespace
}  // namespace epochalloc
