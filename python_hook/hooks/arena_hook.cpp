#include "python_hook/hooks/arena_hook.h"

#include <atomic>
#include <cstdint>

#include "alloc/process/entry.h"

namespace epochalloc::python {
namespace {

// An arena is 1 MiB, or this in builds with no radix tree. A frame-stack chunk is 16 KiB.
constexpr size_t kSmallestArenaBytes = 256 << 10;
// pymalloc wastes one pool in each arena that is not aligned to the pool size.
constexpr size_t kPoolBytes = 16 << 10;

enum class Pymalloc : uint8_t { kUndecided, kIn, kOut };

// Whether pymalloc's arenas come from the heap. Leaves kUndecided once and never changes again.
constinit std::atomic<Pymalloc> pymalloc{Pymalloc::kUndecided};

// What CPython had before the hook. Written before the hook is set.
constinit ArenaAllocator replaced_arenas = {};

bool decide(Pymalloc wanted) {
  Pymalloc found = Pymalloc::kUndecided;
  return pymalloc.compare_exchange_strong(found, wanted) || found == wanted;
}

void* hook_allocate(void* /*context*/, size_t size) {
  if (size < kSmallestArenaBytes) return process::allocate<Domain::kPython>(size);
  if (decide(Pymalloc::kIn)) return process::allocate_aligned(Domain::kPython, size, kPoolBytes);
  return replaced_arenas.allocate(replaced_arenas.context, size);
}

void hook_free(void* /*context*/, void* block, size_t size) {
  if (process::owns(block)) {
    process::deallocate<Domain::kPython>(block, [](void* /*never*/) {});
  } else {
    replaced_arenas.free(replaced_arenas.context, block, size);
  }
}

}  // namespace

void set_arena_hook(const CPython& python) {
  // If a restart resets the hook, CPython would free surviving arenas by unmapping our pages.
  if (python.may_forget_hooks()) keep_pymalloc_out();
  replaced_arenas = python.arena_allocator();
  // The free hook is set first, so that no block of ours can reach the old free function.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  python.set_arena_allocator({replaced_arenas.context, replaced_arenas.allocate, hook_free});
  std::atomic_thread_fence(std::memory_order_seq_cst);
  python.set_arena_allocator({replaced_arenas.context, hook_allocate, hook_free});
}

bool keep_pymalloc_out() { return decide(Pymalloc::kOut); }

bool pymalloc_is_in() { return pymalloc.load() == Pymalloc::kIn; }

}  // namespace epochalloc::python
