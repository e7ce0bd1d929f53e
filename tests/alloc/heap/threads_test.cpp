// Real threads on one heap: frees from afar, the handshake, and fork.
#include <sys/wait.h>
#include <unistd.h>

#include <latch>
#include <random>
#include <thread>

#include "tests/alloc/support/test_heap.h"

namespace epochalloc::test {
namespace {

// Threads swap blocks through shared slots, so most are freed far from where they were made.
class Exchange {
 public:
  explicit Exchange(TestHeap& heap) : heap_(heap) {}

  void trade(unsigned seed, int count) {
    std::mt19937 random(seed);
    ThreadHeap* thread = heap_.new_thread();
    const auto epoch = heap_.begin_epoch(thread);
    while (count-- > 0) {
      const size_t size = 1 + random() % (random() % 64 == 0 ? 400'000 : 1000);
      Block block = heap_.make(size, static_cast<Domain>(random() % kDomainCount), thread);
      Slot& slot = slots_[random() % std::size(slots_)];
      {
        const std::lock_guard guard(slot.mutex);
        std::swap(block, slot.block);
      }
      drop(block, thread);
    }
    heap_.end_epoch(epoch, thread);
    heap_.heap.threads().retire(*thread);
  }

  void clear() {
    for (Slot& slot : slots_) drop(std::exchange(slot.block, {}), nullptr);
  }

 private:
  struct Slot {
    std::mutex mutex;
    Block block;
  };

  void drop(Block block, ThreadHeap* thread) {
    if (block.data == nullptr) return;
    ASSERT_TRUE(block.intact());
    heap_.free(block.data, thread);
  }

  TestHeap& heap_;
  Slot slots_[512];
};

TEST(LimitedAddressSpace, APurgeWaitsForTheReleaseThatAnotherThreadHasBegun) {
  TestHeap heap(retaining(kGiB));
  heap.os.address_space_bytes = 64 * kGiB;
  heap.wake();
  heap.serve(16 * kMiB, kMiB);
  ThreadHeap* other = heap.new_thread();
  std::latch releasing(1);
  std::atomic<bool> first{true};
  heap.os.after_release = [&](Extent /*extent*/) {
    if (!first.exchange(false)) return;
    const uint64_t start_ns = heap.os.now_ns();
    releasing.count_down();
    // Only a thread that waits moves the clock.
    while (heap.os.now_ns() == start_ns) std::this_thread::yield();
  };
  const std::jthread releaser([&] { heap.purge(other); });
  releasing.wait();
  heap.purge();
  EXPECT_LE(heap.os.reserved_bytes(), 33 * kMiB);
  heap.os.advance(kSecondNs);
}

class Racing : public testing::TestWithParam<size_t> {};
INSTANTIATE_TEST_SUITE_P(, Racing, os_page_sizes());

TEST_P(Racing, ThreadsTradeBlocksWhileTheirCachesAreEmptied) {
  TestHeap heap({}, GetParam());
  Exchange exchange(heap);
  {
    const std::jthread scavenger([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        heap.heap.scavenger().purge(nullptr);
        heap.wait(300 * kMillisecondNs);
        heap.ledger();
        std::this_thread::yield();
      }
    });
    std::jthread traders[4];
    for (unsigned index = 0; index < std::size(traders); ++index) {
      traders[index] = std::jthread([&, index] {
        for (unsigned life = 0; life < 10; ++life) exchange.trade(index * 100 + life, 2000);
      });
    }
  }
  exchange.clear();
  heap.purge();
  EXPECT_EQ(heap.ledger().live_bytes, 0U);
  EXPECT_EQ(heap.ledger().cached_bytes, 0U);
  // Only the caches themselves still pin anything.
  EXPECT_LE(heap.ledger().fragmented_bytes, 16 * (GetParam() - kPageBytes));
}

TEST(ThreadExit, LosesNothingAndLeavesItsBlocksValid) {
  TestHeap heap;
  ThreadHeap* thread = heap.new_thread();
  Blocks dying = heap.make_many(kMiB, 80, Domain::kPython, thread);
  const Blocks survivors = take_every(100, dying);
  heap.free_all(dying, thread);
  heap.heap.threads().retire(*thread);
  heap.purge();
  EXPECT_TRUE(all_intact(survivors));
  EXPECT_EQ(heap.ledger().live_bytes, survivors.size() * 80);

  for (const Block& block : survivors) TestHeap::free_without_heap(block.data);
  heap.purge();
  EXPECT_EQ(heap.ledger().resident_bytes, heap.ledger().metadata_bytes);
}

TEST(SharedPages, WhatOneThreadFreedServesAnother) {
  TestHeap heap(retaining(kGiB));
  heap.wake();
  for (int count = 0; count < 8; ++count) {
    ThreadHeap* thread = heap.new_thread();
    heap.free_all(heap.make_many(8 * kMiB, 700, Domain::kMalloc, thread), thread);
  }
  EXPECT_LE(heap.os.resident_bytes(), 12 * kMiB);
}

// No tick comes meanwhile, so it is growth that takes their pages.
TEST(SharedPages, ManyThreadsDoNotEachKeepASlabOfEverySize) {
  TestHeap heap;
  heap.wake();
  Blocks survivors;
  for (int count = 0; count < 64; ++count) {
    ThreadHeap* thread = heap.new_thread();
    survivors.push_back(heap.make(100, Domain::kMalloc, thread));
    for (const SizeClass& sizes : kSizeClasses) {
      heap.free(heap.make(sizes.bytes, Domain::kMalloc, thread).data, thread);
    }
  }
  EXPECT_TRUE(all_intact(survivors));
  EXPECT_LE(heap.ledger().peak_resident_bytes, 16 * kMiB);
}

TEST(OpenEpochs, EndingOneFromAnotherThreadNeverErasesOrRevivesAnother) {
  OpenEpochs epochs;
  for (int count = 0; count < 15; ++count) epochs.begin(1);
  std::atomic<OpenEpochs::Slot*> slot{nullptr};
  std::atomic<uint64_t> entry{0};
  const std::jthread other([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      if (slot.load() != nullptr) OpenEpochs::end(OpenEpochs::rename({slot, entry}, 2));
    }
  });
  for (int count = 0; count < 300'000; ++count) {
    const OpenEpochs::Handle shared = epochs.begin(2);
    entry = shared.entry;
    slot = shared.slot;
    OpenEpochs::end(shared);
    const OpenEpochs::Handle own = epochs.begin(3);
    for (int look = 0; look < 4; ++look) ASSERT_EQ(own.slot->get(), own.entry);
    OpenEpochs::end(own);
  }
}

TEST(Fork, AThreadCanExitWhileTheHeapIsLockedAndLosesNothing) {
  TestHeap heap;
  ThreadHeap* own = heap.new_thread();
  ThreadHeap* exiting = heap.new_thread();
  heap.free_all(heap.make_many(64 * kKiB, 100, Domain::kMalloc, exiting), exiting);

  heap.heap.lock_for_fork(own, Heap::Fork::kAmongThreads);
  std::thread([&] { EXPECT_FALSE(heap.heap.threads().retire(*exiting)); }).join();
  heap.heap.unlock_after_fork(own, Heap::Fork::kAmongThreads, false);

  heap.purge(own);
  EXPECT_FALSE(exiting->holds_pages.get());
  EXPECT_EQ(heap.new_thread(), exiting);
  EXPECT_TRUE(heap.heap.threads().retire(*exiting));
}

TEST(Fork, AChildGetsBackThePagesThatALostThreadWasReleasing) {
  TestHeap heap(retaining(kGiB));
  heap.wake();
  heap.free_all(heap.make_many(16 * kMiB, kMiB));
  std::latch in_flight(1);
  std::latch forked(1);
  std::atomic<bool> first{true};
  heap.os.after_release = [&](Extent /*extent*/) {
    if (!first.exchange(false)) return;
    in_flight.count_down();
    forked.wait();
  };
  const std::jthread releaser([&] { heap.heap.scavenger().purge(nullptr); });
  in_flight.wait();

  ThreadHeap* own = heap.new_thread();
  heap.heap.lock_for_fork(own, Heap::Fork::kAmongThreads);
  const pid_t child = fork();
  heap.heap.unlock_after_fork(own, Heap::Fork::kAmongThreads, child == 0);
  if (child == 0) {
    void* zeroed = heap.allocate({.size = 16 * kMiB, .zeroed = true}, own);
    const bool clean = holds_only(zeroed, 16 * kMiB, 0);
    heap.free(zeroed, own);
    heap.purge(own);
    _exit(clean && heap.ledger().resident_bytes == heap.ledger().metadata_bytes ? 0 : 1);
  }
  forked.count_down();
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace epochalloc::test
