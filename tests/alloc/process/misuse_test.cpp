// Mistakes that stop the process with a message, rather than corrupt the heap.
#include <csignal>
#include <thread>

#include "tests/alloc/support/process.h"

namespace epochalloc::test {
namespace {

class Misuse : public testing::TestWithParam<std::tuple<epochalloc_domain, size_t>> {
 protected:
  static size_t size() { return std::get<1>(GetParam()); }
  static char* allocate() {
    return static_cast<char*>(epochalloc_allocate(std::get<0>(GetParam()), size(), 16));
  }

  static void expect_stop(const char* cause, void (*mistake)(), const Strings& environment = {}) {
    if (is_new_process()) return mistake();
    const Outcome outcome = rerun_this_test(environment);
    EXPECT_TRUE(testing::KilledBySignal(SIGABRT)(outcome.status)) << outcome.status;
    EXPECT_THAT(outcome.output,
                testing::ContainsRegex(std::string("epochalloc: .*") + cause + ".* at 0x"));
  }
};
INSTANTIATE_TEST_SUITE_P(, Misuse,
                         testing::Combine(testing::Values(EPOCHALLOC_DOMAIN_MALLOC,
                                                          EPOCHALLOC_DOMAIN_PYTHON),
                                          testing::Values(48, 3000, 100'000, 10'000'000)));

void free_twice(void* block) {
  epochalloc_free(block);
  epochalloc_free(block);
}

TEST_P(Misuse, AnImmediateDoubleFree) {
  expect_stop("double free", [] { free_twice(allocate()); });
}

TEST_P(Misuse, AnImmediateDoubleFreeOnAThreadThatNeverAllocated) {
  expect_stop("double free", [] { std::thread(free_twice, allocate()).join(); });
}

TEST_P(Misuse, AMisalignedPointer) {
  expect_stop("misaligned", [] { epochalloc_free(allocate() + 1); });
}

TEST_P(Misuse, AnInteriorPointer) {
  expect_stop("interior", [] { epochalloc_free(allocate() + 16); });
}

TEST_P(Misuse, ResizingAnInteriorPointer) {
  expect_stop("interior", [] { epochalloc_realloc(allocate() + 32, size()); });
}

class LargeMisuse : public Misuse {};
INSTANTIATE_TEST_SUITE_P(, LargeMisuse,
                         testing::Combine(testing::Values(EPOCHALLOC_DOMAIN_MALLOC),
                                          testing::Values(100'000, 10'000'000)));

TEST_P(LargeMisuse, ALaterDoubleFree) {
  expect_stop("double free", [] {
    char* blocks[] = {allocate(), allocate(), allocate()};
    for (char* block : blocks) epochalloc_free(block);
    purge();
    epochalloc_free(blocks[1]);
  });
}

TEST_P(LargeMisuse, APointerToALaterPage) {
  expect_stop("interior", [] { epochalloc_free(allocate() + 65536); });
}

}  // namespace
}  // namespace epochalloc::test
