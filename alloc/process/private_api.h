// Between the core and the malloc override, which may be two libraries. Not for programs.
#pragma once

#include <epochalloc/epochalloc.h>

extern "C" {

// In the override: the next definition of `name` after its own, or null.
EPOCHALLOC_API void* epochalloc_private_next(const char* name) noexcept;

// In the core: registers the fork handlers, once.
EPOCHALLOC_API void epochalloc_private_watch_forks() noexcept;
// In the core: 0 stops the idle thread and keeps it stopped, until the same thread passes 1.
EPOCHALLOC_API void epochalloc_private_allow_threads(int allowed) noexcept;
}
