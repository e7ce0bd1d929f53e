// Every replaceable operator new and delete, with no link to a C++ runtime.
//
// A program may replace only some of them, or only malloc, and the standard promises that the rest
// then follow. So each is written over the one that the standard names, through the symbol table.
#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <new>

#include "alloc/base/relaxed.h"
#include "alloc/override/backend.h"

namespace {

// Python loads C++ runtimes privately, where only a handle finds them. Null if none is loaded.
template <class Function>
Function* find_in_runtime(const char* name) {
  for (const char* runtime : {"libstdc++.so.6", "libc++.so.1"}) {
    void* library = dlopen(runtime, RTLD_LAZY | RTLD_NOLOAD);
    if (void* found = library != nullptr ? dlsym(library, name) : nullptr) {
      return reinterpret_cast<Function*>(found);
    }
  }
  return epochalloc::backend::next_function<Function>(name);
}

void* obtain(size_t size) { return std::malloc(size); }

void* obtain(size_t size, std::align_val_t alignment) {
  void* block = nullptr;
  const size_t bytes = std::max(static_cast<size_t>(alignment), sizeof(void*));
  return posix_memalign(&block, bytes, size) == 0 ? block : nullptr;
}

template <class... Alignment>
[[gnu::cold, gnu::noinline]] void* retry_or_throw(size_t size, Alignment... alignment) {
  auto* get_handler = find_in_runtime<std::new_handler()>("_ZSt15get_new_handlerv");
  while (const std::new_handler handler = get_handler != nullptr ? get_handler() : nullptr) {
    handler();
    if (void* block = obtain(size, alignment...)) return block;
  }
  if (auto* raise = find_in_runtime<void()>("_ZSt17__throw_bad_allocv")) raise();
  std::abort();  // there is no runtime, so nothing could have caught it
}

template <class... Alignment>
void* obtain_or_throw(size_t size, Alignment... alignment) {
  void* block = obtain(size, alignment...);
  return block != nullptr ? block : retry_or_throw(size, alignment...);
}

// Catching needs a runtime, so whatever might throw is left to the runtime's own function. `Key`
// gives each operator its own cache of that.
template <int Key, class... Alignment>
void* obtain_or_null(const char* name, bool replaced, size_t size, Alignment... alignment) {
  if (void* block = replaced ? nullptr : obtain(size, alignment...)) return block;
  using Function = void*(size_t, Alignment..., const std::nothrow_t&);
  static constinit epochalloc::Relaxed<Function*> in_runtime;
  if (in_runtime.get() == nullptr) in_runtime.set(find_in_runtime<Function>(name));
  const std::nothrow_t tag{};
  if (in_runtime.get() != nullptr) return in_runtime.get()(size, alignment..., tag);
  return replaced ? ::operator new(size, alignment...) : nullptr;
}

using New = void*(size_t);
using AlignedNew = void*(size_t, std::align_val_t);

// Whether the symbol table leads somewhere other than this library's definition.
template <class Function>
bool differs(Function* resolved, Function* own) {
  asm("" : "+r"(resolved));
  return resolved != own;
}

}  // namespace

#pragma GCC visibility push(default)

void* operator new(size_t size) { return obtain_or_throw(size); }
void* operator new(size_t size, std::align_val_t alignment) {
  return obtain_or_throw(size, alignment);
}
void* operator new[](size_t size) { return operator new(size); }
void* operator new[](size_t size, std::align_val_t alignment) {
  return operator new(size, alignment);
}

#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmissing-attributes"
#endif
[[gnu::alias("_Znwm")]] static New own_new;
[[gnu::alias("_Znam")]] static New own_array_new;
[[gnu::alias("_ZnwmSt11align_val_t")]] static AlignedNew own_aligned_new;
[[gnu::alias("_ZnamSt11align_val_t")]] static AlignedNew own_aligned_array_new;

void* operator new(size_t size, const std::nothrow_t& /*tag*/) noexcept {
  return obtain_or_null<0>("_ZnwmRKSt9nothrow_t", differs<New>(operator new, own_new), size);
}
void* operator new[](size_t size, const std::nothrow_t& tag) noexcept {
  if (!differs<New>(operator new[], own_array_new)) return operator new(size, tag);
  return obtain_or_null<1>("_ZnamRKSt9nothrow_t", true, size);
}
void* operator new(size_t size, std::align_val_t alignment,
                   const std::nothrow_t& /*tag*/) noexcept {
  return obtain_or_null<2>("_ZnwmSt11align_val_tRKSt9nothrow_t",
                           differs<AlignedNew>(operator new, own_aligned_new), size, alignment);
}
void* operator new[](size_t size, std::align_val_t alignment, const std::nothrow_t& tag) noexcept {
  if (!differs<AlignedNew>(operator new[], own_aligned_array_new)) {
    return operator new(size, alignment, tag);
  }
  return obtain_or_null<3>("_ZnamSt11align_val_tRKSt9nothrow_t", true, size, alignment);
}

void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, size_t /*size*/) noexcept { operator delete(block); }
void operator delete(void* block, const std::nothrow_t& /*tag*/) noexcept {
  operator delete(block);
}
void operator delete[](void* block) noexcept { operator delete(block); }
void operator delete[](void* block, size_t /*size*/) noexcept { operator delete[](block); }
void operator delete[](void* block, const std::nothrow_t& /*tag*/) noexcept {
  operator delete[](block);
}

void operator delete(void* block, std::align_val_t /*alignment*/) noexcept { std::free(block); }
void operator delete(void* block, size_t /*size*/, std::align_val_t alignment) noexcept {
  operator delete(block, alignment);
}
void operator delete(void* block, std::align_val_t alignment,
                     const std::nothrow_t& /*tag*/) noexcept {
  operator delete(block, alignment);
}
void operator delete[](void* block, std::align_val_t alignment) noexcept {
  operator delete(block, alignment);
}
void operator delete[](void* block, size_t /*size*/, std::align_val_t alignment) noexcept {
  operator delete[](block, alignment);
}
void operator delete[](void* block, std::align_val_t alignment,
                       const std::nothrow_t& /*tag*/) noexcept {
  operator delete[](block, alignment);
}

#pragma GCC visibility pop
