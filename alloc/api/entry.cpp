#include <cerrno>

#include "alloc/api/host.h"
#include "alloc/api/idle_thread.h"
#include "alloc/api/observer.h"
#include "alloc/api/runtime.h"
#include "alloc/api/system_malloc.h"

namespace epochalloc::process {
namespace {

void follow_growth() {
  if (heap.reclaimer().has_grown()) host::after_growth();
}

void* finish(ThreadCache* cache, const NewBlock& made) {
  if (made.block == nullptr) {
    errno = ENOMEM;
    return nullptr;
  }
  observe_allocation(*cache, made);
  if (heap.reclaimer().wants_waking()) [[unlikely]] {
    start_idle_thread(made.caller);
  }
  return made.block;
}

}  // namespace

void* allocate_slowly(size_t size, Domain domain, const void* caller) {
  if (is_birth_size(domain, size)) {
    if (void* block = try_next_hole(*this_thread_cache, size)) return block;
  }
  return allocate_slowly({domain, size}, caller);
}

void* allocate_slowly(BlockRequest request, const void* caller) {
  const OwnCache own;
  if (own.get() == nullptr && !enabled()) return system_allocate(request);
  follow_growth();
  void* block = own.get() != nullptr ? heap.allocate(*own.get(), request) : nullptr;
  return finish(own.get(), {block, request.size, caller});
}

void* reallocate_slowly(void* block, size_t size, const void* caller) {
  const OwnCache own;
  if (own.get() == nullptr && !enabled()) {
    // The block is from before the settings could be read.
    void* moved = system_allocate({.size = size});
    if (moved == nullptr) return nullptr;
    __builtin_memcpy(moved, block, std::min(size, usable_size(block)));
    deallocate_slowly(block, nullptr);
    return moved;
  }
  if (tables.map.tag(address_of(block)).sampled()) forget_sample(block);
  follow_growth();
  void* resized = own.get() != nullptr ? heap.reallocate(*own.get(), block, size) : nullptr;
  return finish(own.get(), {resized, size, caller, true});
}

void deallocate_slowly(void* block, ForeignFree foreign) {
  if (block == nullptr) return;
  if (!owns(block)) {
    expect_foreign(block);
    return foreign(block);
  }
  const Tag tag = tables.map.tag(address_of(block));
  if (tag.sampled()) {
    forget_sample(block);
    if (try_free(*this_thread_cache, Domain::kPython, tag.with_sampled(false), block)) return;
  }
  heap.deallocate(cache_for_free(), block);
  if (tag.kind() == Tag::Kind::kRun) observe_release();
}

void expect_foreign(const void* block) {
  // Only a run can have been freed with so little left of it, and runs start on a page.
  const Address address = address_of(block);
  if (address % kPageBytes == 0 && tables.map.was_vacated(address) && !is_mapped(address)) {
    stop_on_misuse("double free", block);
  }
}

size_t usable_size(void* block) {
  if (block == nullptr) return 0;
  if (!owns(block)) return system_usable_size(block);
  const std::optional<BlockInfo> info = heap.describe(block);
  return info ? info->usable_bytes : 0;
}

}  // namespace epochalloc::process
