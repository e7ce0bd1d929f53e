// Between the core, the malloc override and the Python extension. Not for programs.
#pragma once

#include <epochalloc/epochalloc.h>

extern "C" {

// In the override: the next definition of `name` after its own, or null.
EPOCHALLOC_API void* epochalloc_private_next(const char* name) noexcept;
// In the preload library: whether a sanitizer that replaces malloc is in the process.
int epochalloc_private_has_sanitizer() noexcept;

// In the core: the process is ending of its own accord. Async-signal-safe.
EPOCHALLOC_API void epochalloc_private_exiting() noexcept;
// In the core: the snapshot that SIGTERM would make this child leave. It is "" if the child handles
// that signal, and so may live on.
struct epochalloc_private_path {
  char text[512];
};
EPOCHALLOC_API epochalloc_private_path epochalloc_private_left_by_sigterm(int pid) noexcept;
// In the core: registers the fork handlers, once.
EPOCHALLOC_API void epochalloc_private_watch_forks() noexcept;
// In the core: 0 stops the background thread and keeps it stopped, until the same thread passes 1.
EPOCHALLOC_API void epochalloc_private_allow_threads(int allowed) noexcept;
// In the core: a limit on address space has been set.
EPOCHALLOC_API void epochalloc_private_address_space_limited() noexcept;

// In the core: gives an open epoch another label, for a message whose kind shows only once read.
EPOCHALLOC_API void epochalloc_private_epoch_rename(epochalloc_epoch* epoch,
                                                    epochalloc_label label) noexcept;
// In the core: the label that the calling thread's allocations have now.
EPOCHALLOC_API epochalloc_label epochalloc_private_open_label() noexcept;

// In the core, for the pacer of a garbage collector. None of these takes a lock.
struct epochalloc_private_gauge {
  uint64_t live_bytes;      // exact for the calling thread, and within a MiB or so for each other
  uint64_t small_bytes;     // in the pages that hold small blocks
  uint64_t headroom_bytes;  // what may be added before the memory limit is near
};
EPOCHALLOC_API int epochalloc_private_wants_pacer() noexcept;
EPOCHALLOC_API epochalloc_private_gauge epochalloc_private_read_gauge() noexcept;
// `bell`, unless it is null, is called inside malloc each time that live bytes rise by the step
// from their lowest.
EPOCHALLOC_API void epochalloc_private_set_alarm(void (*bell)(uint64_t low_bytes),
                                                 uint64_t step_bytes) noexcept;
// What the calling thread frees between these two was cyclic garbage.
EPOCHALLOC_API void epochalloc_private_collection_begin() noexcept;
EPOCHALLOC_API void epochalloc_private_collection_end(uint64_t nanoseconds,
                                                      uint64_t freed_bytes) noexcept;

// A full collection, whoever started it, begins (1) or ends (0). In a forked child, the pages that
// the calling thread copies meanwhile are put down to it.
EPOCHALLOC_API void epochalloc_private_watch_collection(int begins) noexcept;

// In the core: as in epochalloc_stats, but of any process that may be read. Zeros if it may not.
struct epochalloc_private_footprint {
  uint64_t private_bytes;
  uint64_t proportional_bytes;
};
EPOCHALLOC_API epochalloc_private_footprint epochalloc_private_footprint_of(int pid) noexcept;

// In the core: reads the environment without applying it, and so without its warnings.
EPOCHALLOC_API int epochalloc_private_is_told_to_disable() noexcept;
// In the core: the settings as they were understood. `snapshot_directory` is "" for the default
// one.
struct epochalloc_private_settings {
  const char* snapshot_directory;
  uint64_t message_limit_bytes;
  uint64_t recycle_bytes;
};
EPOCHALLOC_API epochalloc_private_settings epochalloc_private_read_settings() noexcept;

// In the core: reads a limit as EPOCHALLOC_MESSAGE_LIMIT would be read. 0 if the text is none.
EPOCHALLOC_API int epochalloc_private_parse_limit(const char* text, uint64_t* limit_bytes) noexcept;
// In the core: `interrupt` is called inside malloc when the running message has passed its limit in
// blocks that cannot be refused. It returns 0 to be called again at the thread's next allocation.
// `withdraw` takes back the calling thread's error, if that has not been raised yet.
EPOCHALLOC_API void epochalloc_private_set_interrupt(int (*interrupt)(int shares_thread),
                                                     void (*withdraw)()) noexcept;
// In the core: if the running message is over its limit, logs that and returns 1. The caller then
// has to make it fail.
EPOCHALLOC_API int epochalloc_private_fail_if_over_limit() noexcept;
// In the core: the running message's cost so far. 0 if there is no such message.
struct epochalloc_private_cost {
  const char* label;
  int64_t peak_bytes;
  bool is_approximate;
};
EPOCHALLOC_API int epochalloc_private_open_cost(epochalloc_private_cost* cost) noexcept;
// In the core: how far the open messages have grown, and how many messages their limits have failed
// so far.
EPOCHALLOC_API uint64_t epochalloc_private_open_bytes() noexcept;
EPOCHALLOC_API uint64_t epochalloc_private_failed_messages() noexcept;
// In the core: samples at this gap from now on, and has walks ignore older blocks. 0 ends that.
EPOCHALLOC_API void epochalloc_private_focus(uint64_t gap_bytes) noexcept;

// In the core: finds holders, for the next snapshot. The caller must not hold the GIL.
EPOCHALLOC_API void epochalloc_private_walk() noexcept;

// In the core: fills a zeroed Slot with a snapshot of this process as it is now.
EPOCHALLOC_API void epochalloc_private_take_snapshot(void* slot) noexcept;
// In the core: Python files whose paths begin with `path` are a library's, not the application's.
EPOCHALLOC_API void epochalloc_private_add_package(const char* path) noexcept;
}
