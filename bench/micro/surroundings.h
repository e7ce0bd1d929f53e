// What else the process holds while a case runs, for checking that costs stay flat.
#pragma once

#include <benchmark/benchmark.h>

#include <cstdint>

namespace bench {

// Holds `gib` GiB live until a different amount is asked for. Only each block's first byte is
// written, so about a fifth of it is resident. Fails the case, and returns false, if memory is
// short.
bool hold_live_heap(benchmark::State& state, int64_t gib);

// Keeps `count` threads asleep, each owning blocks, until a different count is asked for.
void hold_sleeping_threads(int64_t count);

// Anonymous resident memory and page tables, in bytes.
int64_t resident_bytes();

}  // namespace bench
