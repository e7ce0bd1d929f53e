#pragma once

#include <epochalloc/epochalloc.hpp>
#include <random>
#include <thread>

#include "tests/alloc/support/process.h"

namespace epochalloc::test {

// Threads that allocate, check, free and purge until this is destroyed.
class BusyThreads {
 public:
  explicit BusyThreads(unsigned count) {
    while (count-- > 0) threads_.emplace_back(work, count);
  }

 private:
  static void work(const std::stop_token& stop, unsigned seed) {
    std::minstd_rand random(seed + 1);
    Blocks blocks(200);
    while (!stop.stop_requested()) {
      const Epoch epoch;
      for (Block& block : blocks) {
        ASSERT_TRUE(block.intact());
        epochalloc_free(block.data);
        const size_t size = random() % (random() % 100 == 0 ? 400'000 : 2000);
        const auto domain = static_cast<epochalloc_domain>(random() % 3);
        block = filled(epochalloc_allocate(domain, size, 16), size);
      }
      if (random() % 16 == 0) purge();
      std::this_thread::yield();
    }
    free_all(blocks);
  }

  std::vector<std::jthread> threads_;
};

}  // namespace epochalloc::test
