// The part of CPython that the hooks use, found at run time: the libraries also load into programs
// that have no Python, and one build serves every version.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

namespace epochalloc::python {

// PyMemAllocatorDomain.
enum PyDomain : int { kRaw = 0, kMem = 1, kObject = 2 };

// PyMemAllocatorEx.
struct BlockAllocator {
  void* context;
  void* (*malloc)(void* context, size_t size);
  void* (*calloc)(void* context, size_t count, size_t size);
  void* (*realloc)(void* context, void* block, size_t size);
  void (*free)(void* context, void* block);
};

// PyObjectArenaAllocator.
struct ArenaAllocator {
  void* context;
  void* (*allocate)(void* context, size_t size);
  void (*free)(void* context, void* block, size_t size);
};

// The address of one of the process's symbols, or 0.
uintptr_t find_symbol(const char* name);

class CPython {
 public:
  // Empty unless the process has CPython 3.10 or later. Safe before the interpreter starts.
  static std::optional<CPython> find();

  BlockAllocator allocator(PyDomain domain) const;
  ArenaAllocator arena_allocator() const;
  void set_allocator(PyDomain domain, BlockAllocator allocator) const;
  void set_arena_allocator(ArenaAllocator allocator) const;

  // True if the allocator is one of CPython's own, with no debug hook or tracer over it.
  bool has_plain_allocator(PyDomain domain) const;
  bool has_plain_arena_allocator() const;

  bool is_tracemalloc_tracing() const;
  bool is_initialized() const;
  long minor_version() const { return minor_version_; }
  bool is_free_threaded() const { return free_threaded_; }

  // True if the host may finalize Python and start it again, and that would reset the allocators
  // while blocks of the first run survive. The `python` program itself never does.
  bool may_forget_hooks() const;

 private:
  bool contains(const void* function) const;

  void (*get_allocator_)(PyDomain, BlockAllocator*) = nullptr;
  void (*set_allocator_)(PyDomain, BlockAllocator*) = nullptr;
  void (*get_arena_allocator_)(ArenaAllocator*) = nullptr;
  void (*set_arena_allocator_)(ArenaAllocator*) = nullptr;
  int (*is_initialized_)() = nullptr;
  // Null before 3.15.
  void* (*main_interpreter_)() = nullptr;
  int (*is_finalizing_)() = nullptr;
  long minor_version_ = 0;
  bool free_threaded_ = false;
};

}  // namespace epochalloc::python
