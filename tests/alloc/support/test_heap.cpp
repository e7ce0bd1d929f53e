#include "tests/alloc/support/test_heap.h"

namespace epochalloc::test {
namespace {

TestHeap* current_heap = nullptr;

void start_afresh(Os& os) {
  std::memset(static_cast<void*>(&process::tables), 0, sizeof process::tables);
  std::construct_at(&process::heap, os, process::tables);
  process::this_thread = {};
  process::fast_heap = &process::closed_heap;
}

void no_foreign_block(void* block) { ADD_FAILURE() << block << " was taken for a foreign block"; }

template <Domain D>
void* allocate_as_a_hook_does(BlockRequest request) {
  if (request.alignment <= kGranuleBytes) {
    return request.zeroed ? process::allocate_zeroed(D, request.size)
                          : process::allocate<D>(request.size);
  }
  return request.zeroed ? process::allocate_slowly(request, nullptr)
                        : process::allocate_aligned(D, request.size, request.alignment);
}

}  // namespace

TestHeap::TestHeap(const Settings& settings, size_t os_page_bytes, bool is_new)
    : os(os_page_bytes), ticks_(settings.idle_ns.has_value()) {
  EXPECT_EQ(std::exchange(current_heap, this), nullptr);
  start_afresh(os);
  heap.configure(settings);
  if (is_new) return;
  Mappings& mappings = heap.pages().mappings();
  const size_t bytes = Mappings::kMostThresholdBytes - kPageBytes;
  mappings.free({mappings.create(bytes, kPageBytes, true), bytes});
}

TestHeap::~TestHeap() {
  heap.recount();
  start_afresh(process::os);
  current_heap = nullptr;
}

TestHeap& TestHeap::current() { return *current_heap; }

ThreadHeap& TestHeap::become(ThreadHeap* thread) {
  if (thread == nullptr) {
    if (default_thread_ == nullptr) default_thread_ = new_thread();
    thread = default_thread_;
  }
  thread->sampling.look_at_epoch = UINT64_MAX;
  process::this_thread = {.heap = thread};
  process::fast_heap = heap.checking() ? &process::closed_heap : thread;
  return *thread;
}

void TestHeap::wake() {
  const std::unique_lock guard(ticker_, std::try_to_lock);
  if (!guard || !heap.scavenger().is_asleep()) return;
  heap.scavenger().wake();
}

void TestHeap::sample(ThreadHeap& thread, const void* block) {
  thread.bytes_until_sample = sample_gap_bytes != 0 ? sample_gap_bytes : INT64_MAX;
  thread.sampling.bytes_left[1] = 8 * std::min(thread.bytes_until_sample, INT64_MAX / 8);
  if (sample_gap_bytes == 0) return;
  const Address address = address_of(block);
  samples_.insert(address);
  heap.pages().map().set_tag(address, heap.pages().map().tag(address).with_sampled(true));
}

void TestHeap::forget_sample(const void* block) {
  const Address page = round_down(address_of(block), kPageBytes);
  samples_.erase(address_of(block));
  if (samples_.lower_bound(page) != samples_.lower_bound(page + kPageBytes)) return;
  heap.pages().map().set_tag(page, heap.pages().map().tag(page).with_sampled(false));
}

void* TestHeap::allocate(BlockRequest request, ThreadHeap* thread) {
  become(thread);
  if (request.domain == Domain::kPython) return allocate_as_a_hook_does<Domain::kPython>(request);
  if (request.domain == Domain::kTorch) return allocate_as_a_hook_does<Domain::kTorch>(request);
  return allocate_as_a_hook_does<Domain::kMalloc>(request);
}

void* TestHeap::reallocate(void* block, size_t size, ThreadHeap* thread) {
  become(thread);
  return process::reallocate(size % 2 == 0 ? Domain::kPython : Domain::kMalloc, block, size);
}

// Any function may free any block.
void TestHeap::free(void* block, ThreadHeap* thread) {
  become(thread);
  if (address_of(block) / kGranuleBytes % 16 == 1) {
    process::deallocate<Domain::kMalloc>(block, no_foreign_block);
  } else {
    process::deallocate<Domain::kPython>(block, no_foreign_block);
  }
}

void TestHeap::free_without_heap(void* block) {
  process::this_thread = {.exiting = true};
  process::fast_heap = &process::closed_heap;
  process::deallocate<Domain::kMalloc>(block, no_foreign_block);
}

epochalloc_epoch TestHeap::begin_epoch(ThreadHeap* thread) {
  become(thread);
  return epochalloc_epoch_begin(0);
}

void TestHeap::end_epoch(epochalloc_epoch epoch, ThreadHeap* thread) {
  become(thread);
  epochalloc_epoch_end(&epoch);
}

size_t TestHeap::purge(ThreadHeap* thread) { return heap.scavenger().purge(&become(thread)); }

Block TestHeap::make(size_t size, Domain domain, ThreadHeap* thread) {
  return filled(allocate({domain, size}, thread), size);
}

Blocks TestHeap::make_many(size_t total_bytes, size_t size, Domain domain, ThreadHeap* thread) {
  Blocks blocks(total_bytes / size);
  for (Block& block : blocks) block = make(size, domain, thread);
  return blocks;
}

void TestHeap::free_all(const Blocks& blocks, ThreadHeap* thread) {
  for (const Block& block : blocks) free(block.data, thread);
}

void TestHeap::serve(size_t total_bytes, size_t size) {
  const epochalloc_epoch epoch = begin_epoch();
  free_all(make_many(total_bytes, size));
  end_epoch(epoch);
  wait(kMillisecondNs);
}

void TestHeap::wait(uint64_t duration_ns) {
  const std::lock_guard guard(ticker_);
  Scavenger& scavenger = heap.scavenger();
  const uint64_t end_ns = os.now_ns() + duration_ns;
  const auto move_to = [&](uint64_t time_ns) { os.advance(minus_or_zero(time_ns, os.now_ns())); };
  while (ticks_ && !scavenger.is_asleep() && scavenger.tick_due_ns() <= end_ns) {
    move_to(scavenger.tick_due_ns());
    scavenger.tick();
  }
  move_to(end_ns);
}

size_t TestHeap::usable_size(const void* block) const {
  const std::optional<BlockInfo> info = heap.describe(block);
  return info ? info->usable_bytes : 0;
}

Costs TestHeap::costs() {
  uint64_t acquisitions = 0;
  for (const PoolLock* lock : heap.pool_locks()) acquisitions += lock->acquisitions();
  return {acquisitions, os.call_count(),
          heap.pages().total(&PoolCounters::refaulted_pages) * kPageBytes};
}

}  // namespace epochalloc::test
