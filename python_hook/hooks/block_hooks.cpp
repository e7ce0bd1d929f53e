#include "python_hook/hooks/block_hooks.h"

#include <atomic>

#include "alloc/process/entry.h"

namespace epochalloc::python {
namespace {

// What each domain had before the hooks. Written before any hook that reads it is set.
constinit BlockAllocator replaced[3] = {};

void* hook_malloc(void* /*context*/, size_t size) {
  return process::allocate<Domain::kPython>(size);
}

void* hook_calloc(void* /*context*/, size_t count, size_t size) {
  size_t bytes = 0;
  if (__builtin_mul_overflow(count, size, &bytes)) return nullptr;
  return process::allocate_zeroed(Domain::kPython, bytes);
}

template <PyDomain D>
void* hook_realloc(void* context, void* block, size_t size) {
  // Every list's first append comes this way.
  if (block == nullptr) return hook_malloc(context, size);
  if (process::owns(block)) return process::reallocate(Domain::kPython, block, size);
  process::expect_foreign(block);
  return replaced[D].realloc(replaced[D].context, block, size);
}

template <PyDomain D>
void free_foreign(void* block) {
  replaced[D].free(replaced[D].context, block);
}

template <PyDomain D>
void hook_free(void* /*context*/, void* block) {
  process::deallocate<Domain::kPython>(block, free_foreign<D>);
}

template <PyDomain D>
constexpr BlockAllocator kHooksOf = {nullptr, hook_malloc, hook_calloc, hook_realloc<D>,
                                     hook_free<D>};
constexpr BlockAllocator kHooks[] = {kHooksOf<kRaw>, kHooksOf<kMem>, kHooksOf<kObject>};

}  // namespace

void set_block_hooks(const CPython& python, PyDomain domain) {
  BlockAllocator next = replaced[domain] = python.allocator(domain);
  // CPython copies the table in no set order while threads without this GIL call through it. In
  // these steps, whatever can receive a block of ours is there before whatever can make one.
  const auto publish = [&] {
    std::atomic_thread_fence(std::memory_order_seq_cst);
    python.set_allocator(domain, next);
  };
  next.free = kHooks[domain].free;
  publish();
  next.realloc = kHooks[domain].realloc;
  publish();
  next = kHooks[domain];
  publish();
}

bool has_block_hooks(const CPython& python, PyDomain domain) {
  return python.allocator(domain).free == kHooks[domain].free;
}

}  // namespace epochalloc::python
