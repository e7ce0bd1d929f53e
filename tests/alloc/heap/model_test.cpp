// Random operations against a model. --gtest_random_seed=N runs other sequences than the usual.
#include "tests/alloc/support/model.h"

#include <random>

namespace epochalloc::test {
namespace {

class Sequences : public testing::TestWithParam<size_t> {};
INSTANTIATE_TEST_SUITE_P(, Sequences, os_page_sizes());

TEST_P(Sequences, MatchTheModel) {
  constexpr int kSequences = 16;
  const int first = GTEST_FLAG_GET(random_seed) * kSequences;
  for (int seed = first; seed < first + kSequences && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "sequence " << seed);
    std::mt19937_64 random(seed + GetParam());
    Model model([&](size_t limit) { return random() % limit; }, GetParam());
    for (int step = 0; step < 2500 && !HasFailure(); ++step) model.step();
    model.finish();
  }
}

}  // namespace
}  // namespace epochalloc::test
