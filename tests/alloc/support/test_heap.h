// The process's own heap and entry path, started afresh over a fake OS. There is one at a time.
#pragma once

#include <gtest/gtest.h>

#include <cstring>
#include <memory>
#include <set>
#include <vector>

#include "alloc/process/runtime.h"
#include "tests/alloc/support/blocks.h"
#include "tests/alloc/support/fake_os.h"

namespace epochalloc::test {

// What a stretch of work has cost, without a clock.
struct Costs {
  uint64_t lock_acquisitions;
  uint64_t system_calls;
  uint64_t refaulted_bytes;

  Costs operator-(const Costs& earlier) const {
    return {lock_acquisitions - earlier.lock_acquisitions, system_calls - earlier.system_calls,
            refaulted_bytes - earlier.refaulted_bytes};
  }
};

class TestHeap {
 public:
  // Unless it `is_new`, it has freed a large block before, so all under 32 MiB come from the pools.
  explicit TestHeap(const Settings& settings = {}, size_t os_page_bytes = kPageBytes,
                    bool is_new = false);
  TestHeap(const TestHeap&) = delete;
  TestHeap& operator=(const TestHeap&) = delete;
  // Recounts the heap.
  ~TestHeap();

  // Each of these acts as the owner of `thread`, which is a default one if none is given.
  void* allocate(BlockRequest request, ThreadHeap* thread = nullptr);
  void* reallocate(void* block, size_t size, ThreadHeap* thread = nullptr);
  void free(void* block, ThreadHeap* thread = nullptr);
  epochalloc_epoch begin_epoch(ThreadHeap* thread = nullptr);
  void end_epoch(epochalloc_epoch epoch, ThreadHeap* thread = nullptr);
  size_t purge(ThreadHeap* thread = nullptr);
  // As a thread does after its exit handlers have run.
  static void free_without_heap(void* block);

  // Blocks that are written all through, so that they are resident, and can be checked.
  Block make(size_t size, Domain domain = Domain::kMalloc, ThreadHeap* thread = nullptr);
  Blocks make_many(size_t total_bytes, size_t size, Domain domain = Domain::kMalloc,
                   ThreadHeap* thread = nullptr);
  void free_all(const Blocks& blocks, ThreadHeap* thread = nullptr);
  // One epoch that fills `total_bytes` of blocks and frees them, and then a millisecond's wait.
  void serve(size_t total_bytes, size_t size);

  // Moves the clock on, with the ticks that the background thread would make meanwhile.
  void wait(uint64_t duration_ns);

  ThreadHeap* new_thread() { return heap.threads().acquire(); }
  size_t usable_size(const void* block) const;
  Ledger ledger() { return heap.ledger(); }
  Costs costs();

  // For fake_process.cpp.
  static TestHeap& current();
  void wake();
  void sample(ThreadHeap& thread, const void* block);
  void forget_sample(const void* block);

  FakeOs os;
  Heap& heap = process::heap;
  // How much a thread allocates between samples, whose pages are tagged; 0 for none.
  int64_t sample_gap_bytes = 0;

 private:
  ThreadHeap& become(ThreadHeap* thread);

  ThreadHeap* default_thread_ = nullptr;
  std::mutex ticker_;  // one thread at a time wakes the heap or ticks
  bool ticks_;
  std::set<Address> samples_;
};

// What a heap may hold beyond its blocks and still count as having released its cache.
inline constexpr size_t kLittle = 2 * kMiB;

inline void settle(TestHeap& heap, size_t total_bytes, size_t size) {
  for (int message = 0; message < 40; ++message) heap.serve(total_bytes, size);
}

// The OS page sizes of x86-64 and aarch64.
inline auto os_page_sizes() { return testing::Values(4 * kKiB, 16 * kKiB, 64 * kKiB); }

inline Settings retaining(uint64_t bytes) {
  Settings settings;
  settings.retain_bytes = bytes;
  return settings;
}

}  // namespace epochalloc::test
