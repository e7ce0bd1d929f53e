// The cost of single operations. Each case reports the time of one block, or of one resize.
#include <benchmark/benchmark.h>

#include <array>
#include <cstdlib>
#include <semaphore>
#include <thread>

#include "bench/micro/surroundings.h"

namespace bench {
namespace {

constexpr int kBatch = 1024;
constexpr int kWarmUpBatches = 16;
using Batch = std::array<void*, kBatch>;

// Keeps the compiler from removing the block, without hiding the pointer from the leak analyser.
void escape(const void* block) { asm volatile("" : : "r"(block) : "memory"); }

// The write makes an allocator pay for memory that it hands out unmapped.
void* allocate(size_t bytes) {
  auto* block = static_cast<char*>(std::malloc(bytes));
  *block = 1;
  escape(block);
  return block;
}

void fill(Batch& batch, size_t bytes) {
  for (void*& block : batch) block = allocate(bytes);
}

void drain(const Batch& batch) {
  for (void* block : batch) std::free(block);
}

void malloc_free(benchmark::State& state) {
  const size_t bytes = state.range(0);
  for ([[maybe_unused]] auto _ : state) std::free(allocate(bytes));
}
BENCHMARK(malloc_free)->ArgName("bytes")->Arg(16)->RangeMultiplier(8)->Range(64, 16 << 20);

void aligned_free(benchmark::State& state) {
  const size_t bytes = state.range(0);
  for ([[maybe_unused]] auto _ : state) {
    void* block = nullptr;
    if (posix_memalign(&block, bytes, bytes) != 0) std::abort();
    *static_cast<char*>(block) = 1;
    escape(block);
    std::free(block);
  }
}
BENCHMARK(aligned_free)->ArgName("bytes")->Arg(4096)->Arg(8192)->Arg(64 << 10);

void run_batches(benchmark::State& state, size_t bytes) {
  Batch batch;
  const auto cycle = [&] {
    fill(batch, bytes);
    drain(batch);
  };
  // Untimed, or a short run would measure only the first faults and a cache that is still growing.
  for (int i = 0; i < kWarmUpBatches; ++i) cycle();
  while (state.KeepRunningBatch(kBatch)) cycle();
}

void batch(benchmark::State& state) { run_batches(state, state.range(0)); }
BENCHMARK(batch)->ArgName("bytes")->Arg(16)->RangeMultiplier(8)->Range(64, 32 << 10);

void batch_in_threads(benchmark::State& state) { run_batches(state, 64); }
BENCHMARK(batch_in_threads)->Threads(1)->Threads(64);

void batch_in_heap(benchmark::State& state) {
  if (hold_live_heap(state, state.range(1))) run_batches(state, state.range(0));
}
BENCHMARK(batch_in_heap)->ArgNames({"bytes", "live_gib"})->ArgsProduct({{64, 32 << 10}, {1, 10}});

// One thread allocates a batch while another frees the one before.
void cross_thread_free(benchmark::State& state) {
  std::array<Batch, 2> batches;
  std::counting_semaphore<2> empty(2);
  std::counting_semaphore<2> full(0);
  std::jthread consumer([&] {
    for (size_t turn = 0;; ++turn) {
      full.acquire();
      if (!batches[turn % 2][0]) return;
      drain(batches[turn % 2]);
      empty.release();
    }
  });
  size_t turn = 0;
  while (state.KeepRunningBatch(kBatch)) {
    empty.acquire();
    fill(batches[turn++ % 2], state.range(0));
    full.release();
  }
  empty.acquire();
  batches[turn % 2][0] = nullptr;
  full.release();
}
BENCHMARK(cross_thread_free)->ArgName("bytes")->Arg(64)->Arg(4096)->UseRealTime();

// A buffer that grows by an eighth at a time, as Python's lists do, and is written as it grows.
void realloc_growth(benchmark::State& state) {
  const size_t limit = state.range(0);
  int64_t resizes = 0;
  for (size_t bytes = 64; bytes < limit; bytes += bytes / 8) ++resizes;
  while (state.KeepRunningBatch(resizes)) {
    char* buffer = nullptr;
    size_t written = 0;
    for (size_t bytes = 64; bytes < limit; bytes += bytes / 8) {
      auto* grown = static_cast<char*>(std::realloc(buffer, bytes));
      if (!grown) std::abort();
      buffer = grown;
      for (; written < bytes; written += 4096) buffer[written] = 1;
      escape(buffer);
    }
    std::free(buffer);
  }
}
BENCHMARK(realloc_growth)->ArgName("to_bytes")->Arg(4096)->Arg(1 << 20)->Arg(64 << 20);

}  // namespace
}  // namespace bench
