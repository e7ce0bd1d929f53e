// Between the core, the malloc override and the Python extension. Not for programs.
#pragma once

#include <epochalloc/epochalloc.h>

extern "C" {

// In the override: the next definition of `name` after its own, or null.
EPOCHALLOC_API void* epochalloc_private_next(const char* name) noexcept;

// In the core: the process is ending of its own accord. Async-signal-safe.
EPOCHALLOC_API void epochalloc_private_exiting() noexcept;
// In the core: registers the fork handlers, once.
EPOCHALLOC_API void epochalloc_private_watch_forks() noexcept;
// In the core: 0 stops the background thread and keeps it stopped, until the same thread passes 1.
EPOCHALLOC_API void epochalloc_private_allow_threads(int allowed) noexcept;

// In the core: gives an open epoch another label, for a message whose kind shows only once read.
EPOCHALLOC_API void epochalloc_private_epoch_rename(epochalloc_epoch* epoch,
                                                    epochalloc_label label) noexcept;
// In the core: the label that the calling thread's allocations have now.
EPOCHALLOC_API epochalloc_label epochalloc_private_open_label() noexcept;

struct epochalloc_private_reading {
  const char* file;  // what a process has published, or null for this process as it is now
  size_t file_bytes;
  int is_running;
  void (*deliver)(void* context, const char* json, const epochalloc_stats* stats);
  void* context;
};
// In the core: judges a snapshot and delivers it. Returns null, or else why it could not.
EPOCHALLOC_API const char* epochalloc_private_explain(
    const epochalloc_private_reading* reading) noexcept;
}
