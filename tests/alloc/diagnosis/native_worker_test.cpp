#include <gtest/gtest.h>
#include <link.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <epochalloc/epochalloc.hpp>
#include <mutex>
#include <thread>
#include <vector>

constexpr size_t kReplyBytes = 300 << 10;

extern "C" [[gnu::noinline]] void keep_reply(std::vector<char*>& kept) {
  kept.push_back(new char[kReplyBytes]());
}

namespace {

void churn(size_t rounds) {
  for (size_t round = 0; round < rounds; ++round) {
    const std::vector<char> small(100 + round % 5000);
    const std::vector<char> large(round % 16 == 0 ? 2 << 20 : 0);
  }
}

TEST(NativeWorker, ALeakIsTracedPastOperatorNewToItsFunction) {
  std::vector<char*> kept;
  for (int message = 0; message < 400; ++message) {
    const epochalloc::Epoch epoch("reply\n");
    churn(20);
    keep_reply(kept);
  }
  const epochalloc::Diagnosis diagnosis = epochalloc::diagnose();
  for (const char* reply : kept) delete[] reply;

  ASSERT_EQ(diagnosis.verdict, EPOCHALLOC_VERDICT_LEAK) << diagnosis.text;
  EXPECT_NEAR(diagnosis.growth_bytes_per_message / kReplyBytes, 1, 0.1);
  const epochalloc_site& site = diagnosis.sites[0];
  EXPECT_STREQ(site.function, "keep_reply");
  EXPECT_STREQ(site.label, "reply\n");
  EXPECT_NEAR(site.domain_bytes[EPOCHALLOC_DOMAIN_MALLOC], site.growth_bytes, 1);
  EXPECT_NE(std::string(diagnosis.text).find(R"(each "reply\x0a" message)"), std::string::npos);

  const epochalloc::Diagnosis after = epochalloc::diagnose();
  EXPECT_NE(after.verdict, EPOCHALLOC_VERDICT_LEAK);
  EXPECT_STRNE(after.sites[0].function, "keep_reply");
}

TEST(NativeWorker, AnOlderCallerGetsOnlyWhatItAskedFor) {
  epochalloc_diagnosis diagnosis{};
  EXPECT_EQ(epochalloc_diagnose(nullptr), EINVAL);
  EXPECT_EQ(epochalloc_diagnose(&diagnosis), EINVAL);
  diagnosis.size = offsetof(epochalloc_diagnosis, text);
  EXPECT_EQ(epochalloc_diagnose(&diagnosis), 0);
  EXPECT_STREQ(diagnosis.text, "");
}

// An unwinder that took the loader's lock would hang both here and in the child.
TEST(NativeWorker, SamplingGoesOnWhileAnotherThreadHoldsTheLoadersLock) {
  struct Holder {
    std::atomic<bool> holds{false};
    std::mutex leave;
  } holder;
  std::unique_lock stay(holder.leave);
  std::thread thread([&] {
    dl_iterate_phdr(
        [](dl_phdr_info* /*module*/, size_t /*size*/, void* argument) {
          auto& shared = *static_cast<Holder*>(argument);
          shared.holds = true;
          const std::lock_guard wait(shared.leave);
          return 1;
        },
        &holder);
  });
  while (!holder.holds) std::this_thread::yield();
  alarm(120);
  churn(5000);
  const pid_t child = fork();
  if (child == 0) {
    alarm(120);
    churn(5000);
    _exit(0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  alarm(0);
  stay.unlock();
  thread.join();
  EXPECT_EQ(status, 0);
}

TEST(NativeWorker, AMessageIsMeteredAndLimited) {
  std::vector<char> modest;
  std::vector<char> greedy;
  for (int round = 0; round < 3; ++round) {
    const epochalloc::Epoch epoch("limited", 20 << 20);
    modest.resize(10 << 20);
    EXPECT_THROW(greedy.resize(15 << 20), std::bad_alloc);
    modest = std::vector<char>();
  }
  const epochalloc::Cost cost = epochalloc::costs().at("limited");
  EXPECT_EQ(cost.count, 3U);
  EXPECT_EQ(cost.failed_count, 3U);
  EXPECT_NEAR(static_cast<double>(cost.median_peak_bytes), 10 << 20, 1 << 18);
}

}  // namespace
