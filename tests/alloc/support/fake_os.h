// An OS whose clock, page size and failures a test controls. The memory behind it is real.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <mutex>
#include <vector>

#include "alloc/os/os.h"

namespace epochalloc::test {

enum class Call : uint8_t { kReserve, kCommit, kMap, kRelease, kPopulate, kBarrier, kOther };

class FakeOs final : public Os {
 public:
  explicit FakeOs(size_t page_bytes) : page_bytes_(page_bytes) {}
  FakeOs(const FakeOs&) = delete;
  FakeOs& operator=(const FakeOs&) = delete;
  ~FakeOs();

  // Set these while no other thread uses the heap. `fails` is asked before each call that can.
  std::function<bool(Call)> fails;
  std::function<void(Extent)> after_release;
  bool offers_huge_pages = false;
  bool limits_address_space = false;

  void advance(uint64_t duration_ns) { clock_ns_ += duration_ns; }

  // Every call but for the page size and the time.
  size_t call_count() const { return call_count_; }
  // What has been released of reserved space since the last time of asking.
  std::vector<Extent> take_releases();
  size_t reserved_bytes() const;
  // The kernel's count of reserved space that is resident.
  size_t resident_bytes() const;

  size_t page_bytes() override { return page_bytes_; }
  uint64_t now_ns() override { return clock_ns_; }
  void sleep_ns(uint64_t duration_ns) override;
  Address reserve(size_t bytes) override;
  bool commit(Extent extent) override;
  Address map(size_t bytes) override;
  void unmap(Extent extent) override;
  bool address_space_is_limited() override { return limits_address_space; }
  bool release(Extent extent) override;
  void populate(Extent extent) override;
  bool has_huge_pages() override { return offers_huge_pages; }
  void advise_huge(Extent extent, bool wanted) override;
  void split_huge(Address page) override;
  bool barrier_all_threads() override;

 private:
  bool admit(Call call);
  void expect_whole_pages(Extent extent) const;

  const size_t page_bytes_;
  std::atomic<uint64_t> clock_ns_{1000 * kSecondNs};
  std::atomic<size_t> call_count_{0};

  mutable std::mutex mutex_;  // guards what follows
  std::map<Address, size_t> reserved_;
  std::map<Address, size_t> mapped_;
  std::vector<Extent> releases_;
};

// The kernel's count of the extent's bytes that are resident.
size_t resident_bytes_in(Extent extent);

}  // namespace epochalloc::test
