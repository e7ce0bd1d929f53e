// For comparisons only: the fullest purge of whichever allocator serves malloc.
#pragma once

#include <dlfcn.h>
#include <malloc.h>

#include <epochalloc/epochalloc.hpp>
#include <functional>

template <typename Function>
Function* look_up(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
}

inline std::function<void()> find_purge() {
  if (epochalloc_serves_malloc() != 0) return epochalloc::purge;
  if (auto* collect = look_up<void(bool)>("mi_collect")) return [collect] { collect(true); };
  if (auto* release = look_up<void()>("MallocExtension_ReleaseFreeMemory")) return release;
  if (auto* control = look_up<int(const char*, void*, size_t*, void*, size_t)>("mallctl")) {
    return [control] {
      control("thread.tcache.flush", nullptr, nullptr, nullptr, 0);
      control("arena.4096.purge", nullptr, nullptr, nullptr, 0);  // 4096 means every arena
    };
  }
  return [] { malloc_trim(0); };
}
