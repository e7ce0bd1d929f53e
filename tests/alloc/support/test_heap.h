// A heap of a test's own over a fake OS, driven as the process layer drives the real one.
#pragma once

#include <gtest/gtest.h>

#include <cstring>
#include <memory>
#include <vector>

#include "alloc/frontend/heap.h"
#include "tests/alloc/support/blocks.h"
#include "tests/alloc/support/fake_os.h"

namespace epochalloc::test {

class TestHeap {
 public:
  explicit TestHeap(const Settings& settings = {}, size_t os_page_bytes = kPageBytes);

  // Each of these acts as the thread that owns `cache`, which is a default one if none is given.
  void* allocate(BlockRequest request, ThreadCache* cache = nullptr);
  void* reallocate(void* block, size_t size, ThreadCache* cache = nullptr);
  void free(void* block, ThreadCache* cache = nullptr);
  OpenEpochs::Handle begin_epoch(ThreadCache* cache = nullptr);
  void end_epoch(OpenEpochs::Handle epoch, ThreadCache* cache = nullptr);
  size_t purge(ThreadCache* cache = nullptr);

  // Blocks that are written all through, so that they are resident, and can be checked.
  Block make(size_t size, Domain domain = Domain::kMalloc, ThreadCache* cache = nullptr);
  Blocks make_many(size_t total_bytes, size_t size, Domain domain = Domain::kMalloc,
                   ThreadCache* cache = nullptr);
  void free_all(const Blocks& blocks, ThreadCache* cache = nullptr);
  // One epoch that fills `total_bytes` of blocks and frees them, and then a short wait.
  void serve(size_t total_bytes, size_t size);

  // Moves the clock on, with the ticks that the idle thread would make meanwhile.
  void wait(uint64_t duration_ns);

  ThreadCache* new_thread() { return heap.caches().acquire(); }
  size_t usable_size(const void* block) const;
  Ledger ledger() { return heap.ledger(); }

  FakeOs os;

 private:
  ThreadCache& own(ThreadCache* cache);
  void wake_if_wanted();

  std::unique_ptr<HeapTables> tables_ = std::make_unique<HeapTables>();
  ThreadCache* default_cache_ = nullptr;
  std::mutex ticker_;  // one thread at a time wakes the heap or ticks
  uint64_t next_tick_ns_ = 0;
  bool ticks_;

 public:
  Heap heap{os, *tables_};
};

// The OS page sizes of x86-64 and aarch64.
inline auto os_page_sizes() { return testing::Values(4 * kKiB, 16 * kKiB, 64 * kKiB); }

inline Settings retaining(uint64_t bytes) {
  Settings settings;
  settings.retain_bytes = bytes;
  return settings;
}

}  // namespace epochalloc::test
