// The malloc family. Between two preloaded allocators the first wins name by name, so the rarer
// functions here are written over the common ones, and follow whichever allocator owns those.
#include <dlfcn.h>
#include <gnu/libc-version.h>
#include <malloc.h>
#include <unistd.h>

#include <bit>
#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "alloc/base/relaxed.h"
#include "alloc/override/backend.h"

using namespace epochalloc;
using namespace epochalloc::backend;

namespace {

void* refuse(int error) {
  errno = error;
  return nullptr;
}

const void* library_of(const void* function) {
  Dl_info info{};
  return dladdr(function, &info) != 0 ? info.dli_fbase : nullptr;
}

size_t os_page_bytes() { return static_cast<size_t>(getpagesize()); }

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

void* epochalloc_private_next(const char* name) noexcept {
  // As a tail call, dlsym would search from our caller's library instead of ours.
  void* volatile found = dlsym(RTLD_NEXT, name);
  // A program that is both preloaded and linked has a second override, which would call back here.
  // Overrides define __register_atfork, so usually libc's is next and no failing lookup is made.
  static constinit Relaxed<bool> is_last;
  if (is_last.get()) return found;
  if (library_of(dlsym(RTLD_NEXT, "__register_atfork")) ==
      library_of(dlsym(RTLD_NEXT, "gnu_get_libc_version"))) {
    is_last.set(true);
    return found;
  }
  void* later = dlsym(RTLD_NEXT, "epochalloc_private_next");
  if (later == nullptr || library_of(later) != library_of(found)) return found;
  return reinterpret_cast<void* (*)(const char*)>(later)(name);
}

[[gnu::aligned(64)]] void* malloc(size_t size) noexcept { return c_malloc(size); }
[[gnu::aligned(64)]] void free(void* block) noexcept { c_free(block); }
void* calloc(size_t count, size_t size) noexcept { return c_calloc(count, size); }
void* realloc(void* block, size_t size) noexcept { return c_realloc(block, size); }
size_t malloc_usable_size(void* block) noexcept { return epochalloc_usable_size(block); }

int posix_memalign(void** result, size_t alignment, size_t size) noexcept {
  if (alignment < sizeof(void*) || !std::has_single_bit(alignment)) return EINVAL;
  void* block = c_aligned(size, alignment);
  if (block == nullptr) return ENOMEM;
  *result = block;
  return 0;
}

// What an odd alignment gets is the host's rule: before 2.38, glibc's was memalign by another name.
void* aligned_alloc(size_t alignment, size_t size) noexcept {
  if (std::has_single_bit(alignment)) return c_aligned(size, alignment);
  return strverscmp(gnu_get_libc_version(), "2.38") < 0 ? memalign(alignment, size)
                                                        : refuse(EINVAL);
}

// As in glibc, this one rounds an odd alignment up, and old programs depend on that.
void* memalign(size_t alignment, size_t size) noexcept {
  if (alignment > SIZE_MAX / 2 + 1) return refuse(EINVAL);
  return c_aligned(size, std::bit_ceil(alignment));
}

void* valloc(size_t size) noexcept { return memalign(os_page_bytes(), size); }

void* pvalloc(size_t size) noexcept {
  return size > kMaxBlockBytes ? refuse(ENOMEM) : valloc(round_up(size, os_page_bytes()));
}

void* reallocarray(void* block, size_t count, size_t size) noexcept {
  size_t bytes = 0;
  return __builtin_mul_overflow(count, size, &bytes) ? refuse(ENOMEM) : realloc(block, bytes);
}

void cfree(void* block) noexcept { free(block); }
void free_sized(void* block, size_t /*size*/) noexcept { free(block); }
void free_aligned_sized(void* block, size_t /*alignment*/, size_t /*size*/) noexcept {
  free(block);
}

// Wrappers of malloc call these to get underneath themselves, so they must not lead back to it.
#define EPOCHALLOC_LIBC_NAME(name) [[gnu::alias(#name)]] decltype(name) __libc_##name
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmissing-attributes"
#endif
EPOCHALLOC_LIBC_NAME(malloc);
EPOCHALLOC_LIBC_NAME(free);
EPOCHALLOC_LIBC_NAME(calloc);
EPOCHALLOC_LIBC_NAME(realloc);
EPOCHALLOC_LIBC_NAME(memalign);

void* __libc_valloc(size_t size) noexcept { return c_aligned(size, os_page_bytes()); }
void* __libc_pvalloc(size_t size) noexcept { return c_aligned(size, os_page_bytes()); }

}  // extern "C"
#pragma GCC visibility pop
