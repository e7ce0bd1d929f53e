// The c10::Allocator, against the installed torch. It also runs under EPOCHALLOC_DISABLE=1.
#include <c10/core/CPUAllocator.h>
#include <c10/util/ThreadLocalDebugInfo.h>
#include <gtest/gtest.h>

#include <cstring>
#include <epochalloc/epochalloc.hpp>
#include <epochalloc/torch.hpp>
#include <memory>
#include <string>
#include <vector>

namespace {

const bool kEnabled = epochalloc_enabled() != 0;
const epochalloc_domain kDomain = kEnabled ? EPOCHALLOC_DOMAIN_TORCH : EPOCHALLOC_DOMAIN_FOREIGN;
constexpr size_t kTooMuch = size_t{1} << 60;

uint64_t torch_bytes() { return epochalloc::stats().domain_live_bytes[EPOCHALLOC_DOMAIN_TORCH]; }

// What torch's profiler is told.
struct Reports : c10::MemoryReportingInfoBase {
  void reportMemoryUsage(void* /*block*/, int64_t change, size_t /*allocated*/, size_t /*reserved*/,
                         c10::Device /*device*/) override {
    changes.push_back(change);
  }
  void reportOutOfMemory(int64_t bytes, size_t /*allocated*/, size_t /*reserved*/,
                         c10::Device /*device*/) override {
    changes.push_back(bytes);
  }
  bool memoryProfilingEnabled() const override { return true; }

  std::vector<int64_t> changes;
};

std::string failure_of(c10::Allocator* allocator) {
  try {
    allocator->allocate(kTooMuch);
  } catch (const c10::Error& error) {
    return error.msg();
  }
  return "no error";
}

// These two come first, since installation cannot be undone.

TEST(Allocator, ServesTheTorchDomainWithoutTheTakeover) {
  c10::DataPtr block = epochalloc::torch::allocator()->allocate(1000);
  EXPECT_EQ(epochalloc_domain_of(block.get()), kDomain);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(block.get()) % 64, 0U);
  EXPECT_EQ(block.get(), block.get_context());
  EXPECT_TRUE(block.device().is_cpu());
  block.clear();
  EXPECT_EQ(torch_bytes(), 0U);
}

TEST(Allocator, InstallsOverOlderBlocks) {
  void* older = c10::GetCPUAllocator()->raw_allocate(1000);
  for (int call = 0; call < 2; ++call) {
    const auto installed = epochalloc::torch::install();
    EXPECT_EQ(installed.allocator, kEnabled);
    EXPECT_EQ(installed.takeover, kEnabled);
    EXPECT_EQ(installed.reason, kEnabled ? "" : "EPOCHALLOC_DISABLE is set");
  }
  EXPECT_EQ(c10::GetCPUAllocator() == epochalloc::torch::allocator(), kEnabled);
  c10::GetCPUAllocator()->raw_deallocate(older);
  EXPECT_EQ(epochalloc_domain_of(c10::GetDefaultCPUAllocator()->allocate(1000).get()), kDomain);
}

TEST(Allocator, OffersTheRawInterfaceAndCopies) {
  c10::Allocator* allocator = epochalloc::torch::allocator();
  void* raw = std::memset(allocator->raw_allocate(100), 'x', 100);
  EXPECT_EQ(std::memcmp(allocator->clone(raw, 100).get(), raw, 100), 0);
  allocator->raw_deallocate(raw);
  EXPECT_EQ(allocator->allocate(0).get(), nullptr);
  EXPECT_EQ(torch_bytes(), 0U);
}

TEST(Allocator, ReportsToTheProfilerAsTorchDoes) {
  for (auto* allocator : {c10::GetDefaultCPUAllocator(), epochalloc::torch::allocator()}) {
    const auto reports = std::make_shared<Reports>();
    const c10::DebugInfoGuard profiling(c10::DebugInfoKind::PROFILER_STATE, reports);
    allocator->allocate(0);
    allocator->allocate(1000);
    failure_of(allocator);
    EXPECT_EQ(reports->changes, (std::vector<int64_t>{1000, -1000, kTooMuch}));
  }
}

TEST(Allocator, FailsWithTorchsOwnError) {
  const std::string error = failure_of(epochalloc::torch::allocator());
  EXPECT_NE(error.find("can't allocate memory"), std::string::npos) << error;
  EXPECT_EQ(error, failure_of(c10::GetDefaultCPUAllocator()));
}

// Last, since a priority cannot be lowered again.
TEST(Allocator, YieldsToOneOfHigherPriority) {
  c10::SetCPUAllocator(c10::GetDefaultCPUAllocator(), 1);
  const auto installed = epochalloc::torch::install();
  EXPECT_FALSE(installed.allocator);
  EXPECT_NE(installed.reason.find(kEnabled ? "priority" : "DISABLE"), std::string::npos);
}

}  // namespace
