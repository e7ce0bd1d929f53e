// What runs in place of libc10's allocation functions.
#pragma once

#include <cstddef>

#include "torch_hook/takeover/elf_object.h"

namespace epochalloc::takeover {

inline constexpr const char* kAllocCpu = "_ZN3c109alloc_cpuEm";
inline constexpr const char* kFreeCpu = "_ZN3c108free_cpuEPv";

// The loaded libraries that define c10::alloc_cpu and c10::free_cpu, apart from this one.
struct C10Search {
  ElfObject first;
  int count = 0;
};
C10Search find_c10();

// Whether libc10 calls its own two functions through slots, which a preload or a rewrite reaches.
// Otherwise the linker has bound those calls directly, or the compiler has inlined them.
bool calls_through_slots(const ElfObject& c10);

// Records libc10's own functions. Must come before any of its symbols is redirected.
void remember_originals(const ElfObject& c10);

// Until this is called the replacements forward every request to the originals, so that none of our
// blocks exists while some caller still uses the original free_cpu.
void start_serving();

// alloc_cpu is not noexcept: torch's out-of-memory error unwinds through it.
void* alloc_cpu(size_t size);
void free_cpu(void* block);

// For libc10's own imports of posix_memalign and free.
int c10_posix_memalign(void** block, size_t alignment, size_t size);
void c10_free(void* block);

}  // namespace epochalloc::takeover
