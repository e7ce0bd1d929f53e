// Message-shaped work: many blocks of mixed sizes are born together, and a few outlive the rest.
// Each case reports the time of one message, and what is resident and live between messages.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <epochalloc/epochalloc.hpp>
#include <optional>
#include <random>
#include <vector>

#include "bench/micro/surroundings.h"

namespace bench {
namespace {

constexpr int kMessages = 400;
constexpr size_t kMostBlocks = 200'000;
constexpr size_t kSurvivorSlots = 8000;
constexpr double kMiB = 1 << 20;

struct Block {
  void* data = nullptr;
  size_t bytes = 0;
};

class Traffic {
 public:
  explicit Traffic(int64_t survivors_per_1000) {
    std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): every run gets the same work.
    std::lognormal_distribution<> block_bytes(4.2, 1.3);
    std::lognormal_distribution<> message_blocks(8.5, 1.0);
    for (Plan& plan : plans_) {
      plan.bytes = 8 + std::min<uint32_t>(static_cast<uint32_t>(block_bytes(random)), 1 << 20);
      plan.survives = static_cast<int64_t>(random() % 1000) < survivors_per_1000;
    }
    for (size_t& count : counts_)
      count = std::min(static_cast<size_t>(message_blocks(random)), kMostBlocks);
    counts_[kMessages / 10] = kMostBlocks;
  }
  Traffic(const Traffic&) = delete;
  Traffic& operator=(const Traffic&) = delete;
  ~Traffic() {
    for (const Block& block : survivors_) std::free(block.data);
  }

  void handle_message() {
    const size_t count = counts_[message_++ % kMessages];
    const size_t first = message_ * 7919 % (kMostBlocks - count + 1);
    for (size_t i = 0; i < count; ++i) {
      const size_t bytes = plans_[first + i].bytes;
      blocks_[i] = {std::memset(std::malloc(bytes), 1, bytes), bytes};
    }
    for (size_t i = 0; i < count; ++i) {
      Block block = blocks_[i];
      if (plans_[first + i].survives) {
        live_bytes_ += block.bytes;
        std::swap(block, survivors_[next_survivor_++ % kSurvivorSlots]);
        live_bytes_ -= block.bytes;
      }
      std::free(block.data);
    }
  }

  size_t live_bytes() const { return live_bytes_; }

 private:
  struct Plan {
    uint32_t bytes;
    bool survives;
  };

  std::vector<Plan> plans_{kMostBlocks};
  std::vector<size_t> counts_ = std::vector<size_t>(kMessages);
  std::vector<Block> blocks_{kMostBlocks};
  std::vector<Block> survivors_{kSurvivorSlots};
  size_t message_ = 0;
  size_t next_survivor_ = 0;
  size_t live_bytes_ = 0;
};

void message(benchmark::State& state) {
  const bool marked = epochalloc_serves_malloc() != 0;
  Traffic traffic(state.range(0));
  const int64_t origin = resident_bytes();
  double resident = 0;
  double live = 0;
  for ([[maybe_unused]] auto _ : state) {
    {
      std::optional<epochalloc::Epoch> epoch;
      if (marked) epoch.emplace();
      traffic.handle_message();
    }
    state.PauseTiming();
    resident += static_cast<double>(resident_bytes() - origin) / kMiB;
    live += static_cast<double>(traffic.live_bytes()) / kMiB;
    state.ResumeTiming();
  }
  state.counters["live_mib"] = {live, benchmark::Counter::kAvgIterations};
  state.counters["waste_mib"] = {resident - live, benchmark::Counter::kAvgIterations};
}
// A fixed count, so that every allocator's counters describe the same messages.
BENCHMARK(message)->ArgName("survivors_per_1000")->Arg(0)->Arg(4)->Arg(50)->Iterations(kMessages);

}  // namespace
}  // namespace bench
