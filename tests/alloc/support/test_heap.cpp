#include "tests/alloc/support/test_heap.h"

#include "alloc/frontend/fast_path.h"

namespace epochalloc::test {

TestHeap::TestHeap(const Settings& settings, size_t os_page_bytes)
    : os(os_page_bytes), ticks_(settings.idle_ns.has_value()) {
  heap.configure(settings);
}

ThreadCache& TestHeap::own(ThreadCache* cache) {
  if (cache != nullptr) return *cache;
  if (default_cache_ == nullptr) default_cache_ = new_thread();
  return *default_cache_;
}

void TestHeap::wake_if_wanted() {
  if (!heap.reclaimer().wants_waking()) return;
  const std::unique_lock guard(ticker_, std::try_to_lock);
  if (!guard || !heap.reclaimer().at_rest()) return;
  heap.reclaimer().wake();
  next_tick_ns_ = os.now_ns() + heap.reclaimer().tick_interval_ns();
}

void* TestHeap::allocate(BlockRequest request, ThreadCache* cache) {
  if (!heap.checking() && !request.zeroed && request.alignment <= kGranuleBytes) {
    if (void* block = try_allocate(own(cache), request.domain, request.size)) return block;
  }
  void* block = heap.allocate(own(cache), request);
  own(cache).bytes_until_sample = INT64_MAX;
  wake_if_wanted();
  return block;
}

void* TestHeap::reallocate(void* block, size_t size, ThreadCache* cache) {
  void* resized = heap.reallocate(own(cache), block, size);
  wake_if_wanted();
  return resized;
}

void TestHeap::free(void* block, ThreadCache* cache) {
  const Tag tag = tables_->map.tag(address_of(block));
  if (!heap.checking() && try_free(own(cache), Domain::kPython, tag, block)) return;
  heap.deallocate(&own(cache), block);
}

OpenEpochs::Handle TestHeap::begin_epoch(ThreadCache* cache) { return own(cache).epochs.begin(0); }

void TestHeap::end_epoch(OpenEpochs::Handle epoch, ThreadCache* cache) {
  OpenEpochs::end(epoch);
  heap.reclaimer().end_epoch(&own(cache));
  wake_if_wanted();
}

size_t TestHeap::purge(ThreadCache* cache) { return heap.reclaimer().purge(&own(cache)); }

Block TestHeap::make(size_t size, Domain domain, ThreadCache* cache) {
  return filled(allocate({domain, size}, cache), size);
}

Blocks TestHeap::make_many(size_t total_bytes, size_t size, Domain domain, ThreadCache* cache) {
  Blocks blocks(total_bytes / size);
  for (Block& block : blocks) block = make(size, domain, cache);
  return blocks;
}

void TestHeap::free_all(const Blocks& blocks, ThreadCache* cache) {
  for (const Block& block : blocks) free(block.data, cache);
}

void TestHeap::serve(size_t total_bytes, size_t size) {
  const OpenEpochs::Handle epoch = begin_epoch();
  free_all(make_many(total_bytes, size));
  end_epoch(epoch);
  wait(20 * kMillisecondNs);
}

void TestHeap::wait(uint64_t duration_ns) {
  const std::lock_guard guard(ticker_);
  Reclaimer& reclaimer = heap.reclaimer();
  const uint64_t end_ns = os.now_ns() + duration_ns;
  while (ticks_ && !reclaimer.at_rest() && next_tick_ns_ <= end_ns) {
    os.advance(minus_or_zero(next_tick_ns_, os.now_ns()));
    reclaimer.tick();
    next_tick_ns_ = os.now_ns() + reclaimer.tick_interval_ns();
  }
  os.advance(minus_or_zero(end_ns, os.now_ns()));
}

size_t TestHeap::usable_size(const void* block) const {
  const std::optional<BlockInfo> info = heap.describe(block);
  return info ? info->usable_bytes : 0;
}

}  // namespace epochalloc::test
