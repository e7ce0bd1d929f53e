// The cost of epochalloc's own calls, in a bare process, beside a large heap and beside many
// threads. Peers have no such calls, so the names start with "own_" and only epochalloc runs them.
#include <benchmark/benchmark.h>

#include <cstdlib>
#include <epochalloc/epochalloc.hpp>

#include "bench/micro/surroundings.h"

namespace bench {
namespace {

void in_each_surrounding(benchmark::internal::Benchmark* cases) {
  cases->ArgNames({"live_gib", "sleepers"})->Args({0, 0})->Args({0, 64});
  cases->Args({1, 0})->Args({10, 0});
}

bool enter_surrounding(benchmark::State& state) {
  hold_sleeping_threads(state.range(1));
  return hold_live_heap(state, state.range(0));
}

void run_empty_epochs(benchmark::State& state) {
  const epochalloc::Label label("benchmark");
  for ([[maybe_unused]] auto _ : state) {
    const epochalloc::Epoch epoch(label);
  }
}

void own_empty_epoch(benchmark::State& state) {
  if (!enter_surrounding(state)) return;
  epochalloc::purge();
  run_empty_epochs(state);
}
BENCHMARK(own_empty_epoch)->Apply(in_each_surrounding);

void own_empty_epoch_in_threads(benchmark::State& state) { run_empty_epochs(state); }
BENCHMARK(own_empty_epoch_in_threads)->Threads(64);

// An epoch that draws pages and gives them back, within the warm budget.
void own_busy_epoch(benchmark::State& state) {
  if (!enter_surrounding(state)) return;
  for ([[maybe_unused]] auto _ : state) {
    const epochalloc::Epoch epoch;
    void* blocks[16];
    size_t bytes = 16;
    for (void*& block : blocks) {
      block = std::malloc(bytes *= 2);
      benchmark::DoNotOptimize(block);
    }
    for (void* block : blocks) std::free(block);
  }
}
BENCHMARK(own_busy_epoch)->Apply(in_each_surrounding);

void own_stats(benchmark::State& state) {
  if (!enter_surrounding(state)) return;
  for ([[maybe_unused]] auto _ : state) benchmark::DoNotOptimize(epochalloc::stats());
}
BENCHMARK(own_stats)->Apply(in_each_surrounding);

}  // namespace
}  // namespace bench
