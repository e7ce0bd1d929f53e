// Preloaded over glibc's malloc, it writes a trace of the bytes in use to $RETENTION_TRACE. Each
// line has the process's CPU time in nanoseconds, the bytes in small blocks and in large ones, and
// 1 at the end of a message or else 0. A worker marks those ends by calling malloc_trim.
#include <fcntl.h>
#include <malloc.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <mutex>

#include "alloc/os/clocks.h"

extern "C" {
void* __libc_malloc(size_t size);
void* __libc_calloc(size_t count, size_t size);
void* __libc_realloc(void* block, size_t size);
void* __libc_memalign(size_t alignment, size_t size);
void __libc_free(void* block);
}

namespace {

constexpr long kLargeBytes = 256 << 10;
constexpr long kStepBytes = 128 << 10;

constinit std::mutex mutex;
constinit long in_use[2] = {};
constinit long written[2] = {};

void write_line(bool ends_message) {
  static const char* const path = std::getenv("RETENTION_TRACE");
  static const int file =
      path != nullptr ? open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644) : -1;
  if (file < 0) return;
  char line[80];
  const int length = std::snprintf(line, sizeof line, "%lu %ld %ld %d\n",
                                   epochalloc::clock_ns(CLOCK_PROCESS_CPUTIME_ID), in_use[0],
                                   in_use[1], ends_message ? 1 : 0);
  if (write(file, line, length) != length) std::abort();
  written[0] = in_use[0];
  written[1] = in_use[1];
}

void* count(void* block, long sign) {
  const auto bytes = static_cast<long>(malloc_usable_size(block));
  const int pool = bytes >= kLargeBytes ? 1 : 0;
  const std::lock_guard guard(mutex);
  in_use[pool] += sign * bytes;
  if (std::labs(in_use[pool] - written[pool]) >= kStepBytes) write_line(false);
  return block;
}

}  // namespace

extern "C" {

void* malloc(size_t size) noexcept { return count(__libc_malloc(size), 1); }
void* calloc(size_t items, size_t size) noexcept { return count(__libc_calloc(items, size), 1); }
void* realloc(void* block, size_t size) noexcept {
  return count(__libc_realloc(count(block, -1), size), 1);
}
void free(void* block) noexcept { __libc_free(count(block, -1)); }
void* memalign(size_t alignment, size_t size) noexcept {
  return count(__libc_memalign(alignment, size), 1);
}
void* aligned_alloc(size_t alignment, size_t size) noexcept { return memalign(alignment, size); }

int posix_memalign(void** result, size_t alignment, size_t size) noexcept {
  *result = memalign(alignment, size);
  return *result != nullptr ? 0 : ENOMEM;
}

// A child's lines would be mixed with its parent's.
[[gnu::constructor]] void keep_from_children() {
  write_line(false);
  unsetenv("RETENTION_TRACE");
}

int malloc_trim(size_t /*pad*/) noexcept {
  const std::lock_guard guard(mutex);
  write_line(true);
  return 0;
}

}  // extern "C"
