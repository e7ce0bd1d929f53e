// What the heap does for whoever paces a garbage collector: it measures, rings and keeps count.
#include "alloc/api/collections.h"

#include "alloc/api/growth_alarm.h"
#include "alloc/api/host.h"
#include "alloc/api/private_api.h"
#include "alloc/api/runtime.h"

namespace epochalloc::process {
namespace {

// One collection runs at a time.
constinit Relaxed<uint64_t> collections;
constinit Relaxed<uint64_t> total_ns;
constinit Relaxed<uint64_t> longest_ns;
constinit Relaxed<uint64_t> collected_bytes;

}  // namespace

void describe_collections(epochalloc_stats& stats) {
  stats.collections = collections.get();
  stats.collection_nanoseconds = total_ns.get();
  stats.longest_collection_nanoseconds = longest_ns.get();
  stats.collected_bytes = collected_bytes.get();
}

}  // namespace epochalloc::process

using namespace epochalloc;
using namespace epochalloc::process;

int epochalloc_private_wants_pacer() noexcept { return settings().pacer ? 1 : 0; }

epochalloc_private_gauge epochalloc_private_read_gauge() noexcept {
  return {static_cast<uint64_t>(std::max<int64_t>(heap.rough_live_bytes(existing_heap()), 0)),
          heap.pages().pool(kSmallPool).used_pages() * kPageBytes, host::least_headroom_bytes()};
}

void epochalloc_private_set_alarm(void (*bell)(uint64_t), uint64_t step_bytes) noexcept {
  growth_alarm.set(bell, static_cast<int64_t>(step_bytes), heap.rough_live_bytes(nullptr));
}

void epochalloc_private_collection_begin() noexcept {
  if (ThreadHeap* thread = existing_heap()) thread->sampling.collecting = true;
}

void epochalloc_private_collection_end(uint64_t nanoseconds, uint64_t freed_bytes) noexcept {
  if (ThreadHeap* thread = existing_heap()) thread->sampling.collecting = false;
  collections.add(1);
  total_ns.add(nanoseconds);
  longest_ns.raise_to(nanoseconds);
  collected_bytes.add(freed_bytes);
}
