// Mistakes that stop the process with a message, rather than corrupt the heap.
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "tests/alloc/support/process.h"

namespace epochalloc::test {
namespace {

void expect_stop(const char* cause, void (*mistake)(), const Strings& environment = {}) {
  if (is_new_process()) return mistake();
  const Outcome outcome = rerun_this_test(environment);
  EXPECT_TRUE(testing::KilledBySignal(SIGABRT)(outcome.status)) << outcome.status;
  EXPECT_THAT(outcome.output,
              testing::ContainsRegex(std::string("epochalloc: .*") + cause + ".* at 0x"));
}

class Misuse : public testing::TestWithParam<std::tuple<epochalloc_domain, size_t>> {
 protected:
  static size_t size() { return std::get<1>(GetParam()); }
  static char* allocate() {
    return static_cast<char*>(epochalloc_allocate(std::get<0>(GetParam()), size(), 16));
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

template <class Mistake>
void after_its_region_is_unmapped(Mistake mistake) {
  void* block = epochalloc_malloc(300 * kMiB);
  epochalloc_free(block);
  ASSERT_EQ(epochalloc_malloc(size_t{1} << 45), nullptr);  // failing makes the heap unmap
  ASSERT_NE(msync(block, 1, MS_ASYNC), 0);
  mistake(block);
}

TEST(UnmappedBlock, FreeingItAgainStopsTheProcess) {
  expect_stop("double free", [] { after_its_region_is_unmapped(epochalloc_free); });
}

TEST(UnmappedBlock, ResizingItStopsTheProcess) {
  expect_stop("double free", [] {
    after_its_region_is_unmapped([](void* block) { epochalloc_realloc(block, 10); });
  });
}

// This double free is found under an arena's lock, which the handler then needs.
TEST(AbortHandler, ThatAllocatesCannotHangTheProcess) {
  expect_stop("double free", [] {
    std::signal(SIGABRT, [](int /*signal*/) { epochalloc_malloc(5000); });
    const Blocks blocks = make_many(480, 48);
    for (const size_t index : {1, 2, 1}) epochalloc_free(blocks[index].data);
    purge();
  });
}

class Checked : public Misuse {
 protected:
  static void expect_checked_stop(const char* cause, void (*mistake)()) {
    expect_stop(cause, mistake, {"EPOCHALLOC_CHECK=1"});
  }

  static char* freed_block() {
    char* block = allocate();
    epochalloc_free(block);
    return block;
  }

  // More than the quarantine holds of this size.
  static void churn() {
    for (size_t count = std::min(200 * kMiB / size(), size_t{70'000}); count > 0; --count) {
      freed_block();
    }
  }
};
INSTANTIATE_TEST_SUITE_P(, Checked,
                         testing::Combine(testing::Values(EPOCHALLOC_DOMAIN_MALLOC,
                                                          EPOCHALLOC_DOMAIN_PYTHON),
                                          testing::Values(16, 3000, 100'000, 20'000'000)));

TEST_P(Checked, ADoubleFreeAfterOtherWork) {
  expect_checked_stop("double free", [] {
    char* block = freed_block();
    freed_block();
    allocate();
    purge();
    epochalloc_free(block);
    _exit(0);
  });
}

TEST_P(Checked, ResizingAFreedBlock) {
  expect_checked_stop("double free", [] { epochalloc_realloc(freed_block(), 3 * size() + 100); });
}

TEST_P(Checked, AWriteIsFoundBeforeTheBlockIsReused) {
  expect_checked_stop("write after free", [] {
    freed_block()[0] = 1;
    churn();
    _exit(0);
  });
}

TEST_P(Checked, AWriteIsFoundByAPurge) {
  expect_checked_stop("write after free", [] {
    freed_block()[size() / 2] = 1;
    purge();
    _exit(0);
  });
}

TEST_P(Checked, AWriteIsFoundAtExit) {
  expect_checked_stop("write after free",
                      [] { freed_block()[std::min(size(), 16 * kMiB) - 1] = 1; });
}

TEST_P(Checked, AProgramWithNoFaultRunsAndHasATrueLedger) {
  IN_NEW_PROCESS("EPOCHALLOC_CHECK=1");
  const Block kept = filled(allocate(), size());
  std::thread(churn).join();
  churn();
  purge();
  EXPECT_TRUE(kept.intact());
  EXPECT_EQ(stats().live_bytes, epochalloc_usable_size(kept.data));
  EXPECT_LT(stats().resident_bytes, 100 * kMiB);
}

TEST(Checking, FindsAWriteThroughAPointerThatReallocHasMoved) {
  expect_stop("write after free",
              [] {
                auto* stale = static_cast<char*>(epochalloc_malloc(100));
                epochalloc_realloc(stale, 10'000);
                stale[50] = 1;
              },
              {"EPOCHALLOC_CHECK=1"});
}

TEST(Checking, FindsADoubleFreeOfABlockThatHasLeftQuarantine) {
  expect_stop("double free",
              [] {
                const Blocks neighbours = make_many(480, 48);
                epochalloc_free(neighbours[5].data);
                free_all(make_many(70'000 * 64, 64));
                epochalloc_free(neighbours[5].data);
                _exit(0);
              },
              {"EPOCHALLOC_CHECK=1"});
}

}  // namespace
}  // namespace epochalloc::test
