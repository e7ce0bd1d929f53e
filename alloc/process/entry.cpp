#include <cerrno>

#include "alloc/process/background.h"
#include "alloc/process/growth_alarm.h"
#include "alloc/process/host.h"
#include "alloc/process/message_limit.h"
#include "alloc/process/observer.h"
#include "alloc/process/runtime.h"
#include "alloc/process/system_malloc.h"

namespace epochalloc::process {
namespace {

int64_t live_bytes_of(const ThreadHeap* thread) {
  return thread != nullptr ? thread->total_live_bytes() : 0;
}

Domain domain_of(void* block) {
  const std::optional<BlockInfo> info = heap.describe(block, true);
  return info ? info->domain : Domain::kMalloc;
}

void follow_growth(const void* caller) {
  if (heap.scavenger().has_grown()) host::after_growth(caller);
}

// `live_bytes` were the thread's before the call.
void* finish(ThreadHeap* thread, const NewBlock& made, int64_t live_bytes) {
  if (made.block == nullptr) {
    errno = ENOMEM;
    return nullptr;
  }
  growth_alarm.look(heap.rough_live_bytes(nullptr));
  observe_allocation(*thread, made);
  meter::count(*thread, thread->total_live_bytes() - live_bytes, made.caller);
  if (heap.scavenger().wants_waking()) [[unlikely]] {
    background::start(made.caller);
  }
  return made.block;
}

void deallocate_in_call(ThreadHeap* thread, void* block, Tag tag) {
  if (tag.sampled()) forget_sample(block);
  const bool is_small = tag.kind() == Tag::Kind::kSlab;
  if (is_small && try_free(*fast_heap, domain_of_bin(tag.bin()), tag.with_sampled(false), block))
    return;
  heap.deallocate(thread, block);
  if (!is_small) observe_release();
}

[[gnu::noinline]] void deallocate_in_full(void* block, Tag tag, const void* caller) {
  if (!may_wait_to_free()) return deallocate_in_call(HeapCall(nullptr).get(), block, tag);
  const OwnHeap own(Need::kFree);
  ThreadHeap* thread = own.get();
  const int64_t live_bytes = live_bytes_of(thread);
  deallocate_in_call(thread, block, tag);
  if (thread != nullptr) meter::count(*thread, thread->total_live_bytes() - live_bytes, caller);
}

}  // namespace

void* allocate_slowly(size_t size, Domain domain, size_t alignment, const void* caller) {
  ThreadHeap& thread = *fast_heap;
  void* block = heap.try_refill(thread, domain, size, alignment);
  if (block == nullptr) return allocate_slowly({domain, size, alignment}, caller);
  meter::count(thread, static_cast<int64_t>(size), caller);
  return block;
}

[[gnu::noinline]] void* allocate_slowly(BlockRequest request, const void* caller) {
  const OwnHeap own(Need::kAllocate);
  if (own.get() == nullptr && !enabled()) return system_allocate(request);
  follow_growth(caller);
  const int64_t live_bytes = live_bytes_of(own.get());
  const bool may_allocate =
      own.get() != nullptr &&
      !message_limit::refuses(*own.get(), request.domain, request.size, 0, caller);
  void* block = may_allocate ? heap.allocate(*own.get(), request) : nullptr;
  return finish(own.get(), {block, request.size, caller}, live_bytes);
}

void* reallocate_slowly(void* block, size_t size, const void* caller) {
  const OwnHeap own(Need::kAllocate);
  if (own.get() == nullptr && !enabled()) {
    // The block is from before the settings could be read.
    void* moved = system_allocate({.size = size});
    if (moved == nullptr) return nullptr;
    __builtin_memcpy(moved, block, std::min(size, usable_size(block)));
    deallocate_slowly(block, nullptr, caller);
    return moved;
  }
  if (own.get() != nullptr && message_limit::is_in_use.get() &&
      message_limit::refuses(*own.get(), domain_of(block), size, usable_size(block), caller)) {
    return finish(own.get(), {nullptr, size, caller}, 0);
  }
  if (tables.map.tag(address_of(block)).sampled()) forget_sample(block);
  const int64_t live_bytes = live_bytes_of(own.get());
  follow_growth(caller);
  void* resized = own.get() != nullptr ? heap.reallocate(*own.get(), block, size) : nullptr;
  return finish(own.get(), {resized, size, caller, true}, live_bytes);
}

void deallocate_slowly(void* block, ForeignFree foreign, const void* caller) {
  if (block == nullptr) return;
  const Tag tag = tables.map.tag(address_of(block));
  if (heap.try_pass_on(*fast_heap, tag, block)) return;
  if (owns(block)) return deallocate_in_full(block, tag, caller);
  expect_foreign(block);
  foreign(block);
}

void expect_foreign(const void* block) {
  // Only a run can have been freed with so little left of it, and runs start on a page.
  const Address address = address_of(block);
  if (address % kPageBytes == 0 && tables.map.was_own(address) && !is_mapped(address)) {
    stop_on_misuse("double free", block);
  }
}

size_t usable_size(void* block) {
  if (block == nullptr) return 0;
  if (!owns(block)) return system_usable_size(block);
  const std::optional<BlockInfo> info = heap.describe(block, true);
  return info ? info->usable_bytes : 0;
}

}  // namespace epochalloc::process
