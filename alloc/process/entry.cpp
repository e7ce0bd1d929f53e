#include <cerrno>

#include "alloc/process/idle_thread.h"
#include "alloc/process/runtime.h"
#include "alloc/process/system_malloc.h"

namespace epochalloc::process {
namespace {

void* finish(void* block, ThreadCache* cache, const void* caller) {
  if (block == nullptr) {
    errno = ENOMEM;
    return nullptr;
  }
  cache->bytes_until_sample = INT64_MAX;
  if (heap.reclaimer().wants_waking()) [[unlikely]] {
    start_idle_thread(caller);
  }
  return block;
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
  return finish(own.get() != nullptr ? heap.allocate(*own.get(), request) : nullptr, own.get(),
                caller);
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
  return finish(own.get() != nullptr ? heap.reallocate(*own.get(), block, size) : nullptr,
                own.get(), caller);
}

void deallocate_slowly(void* block, ForeignFree foreign) {
  if (block == nullptr) return;
  if (!owns(block)) return foreign(block);
  heap.deallocate(cache_for_free(), block);
}

size_t usable_size(void* block) {
  if (block == nullptr) return 0;
  if (!owns(block)) return system_usable_size(block);
  const std::optional<BlockInfo> info = heap.describe(block);
  return info ? info->usable_bytes : 0;
}

}  // namespace epochalloc::process
