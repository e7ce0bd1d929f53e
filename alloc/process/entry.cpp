#include <cerrno>

#include "alloc/process/background.h"
#include "alloc/process/growth_alarm.h"
#include "alloc/process/host.h"
#include "alloc/process/observer.h"
#include "alloc/process/runtime.h"
#include "alloc/process/system_malloc.h"

namespace epochalloc::process {
namespace {

void follow_growth(const void* caller) {
  if (heap.scavenger().has_grown()) host::after_growth(caller);
}

void* finish(ThreadHeap* thread, const NewBlock& made) {
  if (made.block == nullptr) {
    errno = ENOMEM;
    return nullptr;
  }
  growth_alarm.look(heap.rough_live_bytes(nullptr));
  observe_allocation(*thread, made);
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

[[gnu::noinline]] void deallocate_in_full(void* block, Tag tag) {
  if (may_wait_to_free()) return deallocate_in_call(OwnHeap(Need::kFree).get(), block, tag);
  deallocate_in_call(HeapCall(nullptr).get(), block, tag);
}

}  // namespace

void* allocate_slowly(size_t size, Domain domain, size_t alignment, const void* caller) {
  if (void* block = heap.try_refill(*fast_heap, domain, size, alignment)) return block;
  return allocate_slowly({domain, size, alignment}, caller);
}

[[gnu::noinline]] void* allocate_slowly(BlockRequest request, const void* caller) {
  const OwnHeap own(Need::kAllocate);
  if (own.get() == nullptr && !enabled()) return system_allocate(request);
  follow_growth(caller);
  void* block = own.get() != nullptr ? heap.allocate(*own.get(), request) : nullptr;
  return finish(own.get(), {block, request.size, caller});
}

void* reallocate_slowly(void* block, size_t size, const void* caller) {
  const OwnHeap own(Need::kAllocate);
  if (own.get() == nullptr && !enabled()) {
    // The block is from before the settings could be read.
    void* moved = system_allocate({.size = size});
    if (moved == nullptr) return nullptr;
    __builtin_memcpy(moved, block, std::min(size, usable_size(block)));
    deallocate_slowly(block, nullptr);
    return moved;
  }
  if (tables.map.tag(address_of(block)).sampled()) forget_sample(block);
  follow_growth(caller);
  void* resized = own.get() != nullptr ? heap.reallocate(*own.get(), block, size) : nullptr;
  return finish(own.get(), {resized, size, caller, true});
}

void deallocate_slowly(void* block, ForeignFree foreign) {
  if (block == nullptr) return;
  const Tag tag = tables.map.tag(address_of(block));
  if (heap.try_pass_on(*fast_heap, tag, block)) return;
  if (owns(block)) return deallocate_in_full(block, tag);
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
