// What the entry path calls outside the heap: the background thread, the profiler and the host.
#include "alloc/process/background.h"
#include "alloc/process/host.h"
#include "alloc/process/observer.h"
#include "alloc/process/system_malloc.h"
#include "alloc/sampling/modules.h"
#include "tests/alloc/support/test_heap.h"

// The tests of sampling link the real one.
[[gnu::weak]] bool epochalloc::records::find_module(Address /*address*/, Module& /*module*/) {
  return false;
}

namespace epochalloc::process {

void background::start(const void* /*caller*/) { test::TestHeap::current().wake(); }

bool background::is_in_loader(const void* /*caller*/) { return false; }

int64_t host::room_bytes() { return INT64_MAX; }
constinit Relaxed<bool> host::follows_epochs;
void host::after_growth(const void* /*caller*/) { heap.scavenger().forget_growth(); }
void host::after_epoch() {}

void look_at_allocation(ThreadHeap& thread, NewBlock made) {
  test::TestHeap::current().sample(thread, made.block);
}
void forget_sample(const void* block) { test::TestHeap::current().forget_sample(block); }
void observe_release() {}
void observe_worst_message(const records::OpenMessage& /*message*/) {}
void observe_worst_renamed(LabelId /*before*/, LabelId /*after*/) {}
void observe_large_message(const void* /*caller*/) {}
void observe_end_of_large_message() {}
uint64_t latest_sample_ns() { return 0; }
void observe_rename(Attribution /*epoch*/) {}

// A test's heap is never disabled, and is given no foreign block.
void* system_allocate(BlockRequest /*request*/) { std::abort(); }
size_t system_usable_size(void* /*block*/) { std::abort(); }

}  // namespace epochalloc::process
