#include "alloc/process/system_malloc.h"

#include <dlfcn.h>

#include <cerrno>

#include "alloc/base/keep_errno.h"
#include "alloc/process/private_api.h"
#include "alloc/process/runtime.h"

#pragma weak epochalloc_private_next

namespace epochalloc::process {
namespace {

// Looking names up allocates. That is served from the heap, even where it is disabled.
[[gnu::tls_model("initial-exec")]] constinit thread_local bool looking_up = false;

// Threads that race to fill these in find the same functions.
struct SystemMalloc {
  Relaxed<void* (*)(size_t)> malloc;
  Relaxed<void* (*)(size_t, size_t)> calloc;
  Relaxed<int (*)(void**, size_t, size_t)> posix_memalign;
  Relaxed<void* (*)(void*, size_t)> realloc;
  Relaxed<void (*)(void*)> free;
  Relaxed<size_t (*)(void*)> usable_size;
  Relaxed<bool> displaced;  // by our override, so it is the next in the search order, not the first
  std::atomic<bool> found{false};
};
constinit SystemMalloc system_malloc;

void* look_up(const char* name) {
  const bool displaced = &epochalloc_private_next != nullptr && system_malloc.displaced.get();
  return displaced ? epochalloc_private_next(name) : dlsym(RTLD_DEFAULT, name);
}

template <class Function>
void look_up(Relaxed<Function*>& function, const char* name) {
  function.set(reinterpret_cast<Function*>(look_up(name)));
}

const SystemMalloc& functions() {
  if (!system_malloc.found.load(std::memory_order_acquire)) find_system_malloc();
  return system_malloc;
}

void* allocate_during_lookup(BlockRequest request) {
  ThreadHeap* thread = heap.threads().acquire();
  if (thread == nullptr) return nullptr;
  void* block = heap.allocate(*thread, request);
  heap.threads().retire(*thread);
  return block;
}

// Only the first page of a block's own mapping has a tag, so a pointer to a later one looks
// foreign.
void expect_outside_mappings(const void* block) {
  const Address address = address_of(block);
  const Address least = minus_or_zero(address, heap.pages().mappings().used_pages() * kPageBytes);
  for (Address end = address; end > least && tables.map.region(end - 1) == nullptr;) {
    end = round_down(end - 1, tables.map.was_own(end - 1) ? kPageBytes : kChunkBytes);
    const Tag tag = tables.map.tag(end);
    if (tag.kind() != Tag::Kind::kMapping) continue;
    if (address >= end + tag.run_pages() * kPageBytes) return;
    stop_on_misuse("free of an interior pointer", block);
  }
}

}  // namespace

void find_system_malloc() {
  if (looking_up || system_malloc.found.load(std::memory_order_acquire)) return;
  const KeepErrno keep;
  looking_up = true;
  system_malloc.displaced.set(epochalloc_serves_malloc() != 0);
  look_up(system_malloc.free, "free");
  look_up(system_malloc.malloc, "malloc");
  look_up(system_malloc.calloc, "calloc");
  look_up(system_malloc.posix_memalign, "posix_memalign");
  look_up(system_malloc.realloc, "realloc");
  look_up(system_malloc.usable_size, "malloc_usable_size");
  looking_up = false;
  system_malloc.found.store(true, std::memory_order_release);
}

void* system_allocate(BlockRequest request) {
  if (looking_up) return allocate_during_lookup(request);
  if (request.zeroed) return functions().calloc.get()(1, request.size);
  if (request.alignment <= kGranuleBytes) return functions().malloc.get()(request.size);
  void* block = nullptr;
  const int error = functions().posix_memalign.get()(&block, request.alignment, request.size);
  if (error != 0) errno = error;
  return block;
}

void* system_reallocate(void* block, size_t size) {
  expect_foreign(block);
  expect_outside_mappings(block);
  return functions().realloc.get()(block, size);
}

void system_free(void* block) {
  expect_outside_mappings(block);
  const KeepErrno keep;
  // Null only while the lookup of free itself frees something, which is then left behind.
  if (auto* next_free = functions().free.get()) next_free(block);
}

size_t system_usable_size(void* block) { return functions().usable_size.get()(block); }

}  // namespace epochalloc::process
