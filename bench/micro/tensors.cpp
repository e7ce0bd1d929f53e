// The cost of making and dropping a tensor, through whatever serves c10::alloc_cpu.
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <benchmark/benchmark.h>

namespace bench {
namespace {

void tensor_empty(benchmark::State& state) {
  for ([[maybe_unused]] auto _ : state)
    benchmark::DoNotOptimize(at::empty({state.range(0)}, at::kByte).data_ptr());
}
BENCHMARK(tensor_empty)->ArgName("bytes")->Arg(64)->Arg(1 << 20);

void tensor_filled(benchmark::State& state) {
  for ([[maybe_unused]] auto _ : state)
    benchmark::DoNotOptimize(at::empty({state.range(0)}, at::kByte).fill_(1).data_ptr());
}
BENCHMARK(tensor_filled)->ArgName("bytes")->Arg(1 << 20)->Arg(64 << 20);

}  // namespace
}  // namespace bench
