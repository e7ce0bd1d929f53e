// glibc's calls for trimming and inspecting the heap, answered from the ledger.
#include <algorithm>
#include <cstddef>
#include <limits>

#include "alloc/override/backend.h"

// Declared here, because <malloc.h> has the wider one only from glibc 2.33.
template <class Number>
struct MallocInfo {
  Number arena;  // held from the system
  Number ordblks;
  Number smblks;
  Number hblks;
  Number hblkhd;
  Number usmblks;
  Number fsmblks;
  Number uordblks;  // in use
  Number fordblks;  // free
  Number keepcost;  // what malloc_trim would release
};
using WideInfo = MallocInfo<size_t>;
using NarrowInfo = MallocInfo<int>;
template struct MallocInfo<size_t>;
template struct MallocInfo<int>;

namespace {

using epochalloc::backend::next_function;

template <class Number>
MallocInfo<Number> read_info(const char* name) {
  if (epochalloc_enabled() == 0) {
    if (auto* next = next_function<MallocInfo<Number>()>(name)) return next();
  }
  epochalloc_stats stats{};
  stats.size = sizeof stats;
  epochalloc_get_stats(&stats);
  const auto narrow = [](uint64_t bytes) {
    return static_cast<Number>(std::min<uint64_t>(bytes, std::numeric_limits<Number>::max()));
  };
  MallocInfo<Number> info{};
  // An allocator that was preloaded first may leave these calls to us.
  const uint64_t live = stats.live_bytes + stats.other_malloc_live_bytes;
  const uint64_t cached = stats.cached_bytes + stats.other_malloc_cached_bytes;
  info.arena = narrow(live + cached + stats.fragmented_bytes);
  info.uordblks = narrow(live);
  info.fordblks = narrow(cached + stats.fragmented_bytes);
  info.keepcost = narrow(cached);
  return info;
}

}  // namespace

extern "C" {

EPOCHALLOC_API WideInfo mallinfo2() noexcept { return read_info<size_t>("mallinfo2"); }
EPOCHALLOC_API NarrowInfo mallinfo() noexcept { return read_info<int>("mallinfo"); }

// The next allocator may hold memory too: libraries can reach glibc's malloc whatever is preloaded.
EPOCHALLOC_API int malloc_trim(size_t pad) noexcept {
  auto* next = next_function<int(size_t)>("malloc_trim");
  const bool trimmed_next = next != nullptr && next(pad) != 0;
  return epochalloc_purge() > 0 || trimmed_next ? 1 : 0;
}

}  // extern "C"
