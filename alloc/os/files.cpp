#include "alloc/os/files.h"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>

#include "alloc/base/keep_errno.h"
#include "alloc/base/layout.h"
#include "alloc/os/clocks.h"
#include "alloc/os/gvisor.h"

namespace epochalloc {

std::string_view read_file(const char* path, std::span<char> buffer) {
  const KeepErrno keep;
  // libc's wrappers are cancellation points, and hosts interpose them with code that allocates.
  const long descriptor = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return {};
  size_t length = 0;
  while (length < buffer.size()) {
    const long got = syscall(SYS_read, descriptor, buffer.data() + length, buffer.size() - length);
    if (got <= 0) break;
    length += static_cast<size_t>(got);
  }
  syscall(SYS_close, descriptor);
  return {buffer.data(), length};
}

bool file_contains(const char* path, std::string_view text, std::span<char> buffer) {
  const KeepErrno keep;
  const long descriptor = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return false;
  bool found = false;
  for (size_t offset = 0; !found; offset += buffer.size() - text.size()) {
    const long got = syscall(SYS_pread64, descriptor, buffer.data(), buffer.size(), offset);
    if (got <= 0) break;
    found = memmem(buffer.data(), static_cast<size_t>(got), text.data(), text.size()) != nullptr;
  }
  syscall(SYS_close, descriptor);
  return found;
}

bool has_one_thread() {
  char buffer[4096];
  return read_file("/proc/self/status", buffer).find("\nThreads:\t1\n") != std::string_view::npos;
}

size_t anonymous_resident_bytes() {
  const ResidentSet set = read_resident_set();
  if (!set.is_gvisor) return minus_or_zero(set.bytes, set.file_bytes);
  static constinit GvisorFileBytes file_bytes;
  return minus_or_zero(set.bytes, file_bytes.get([] { return clock_ns(CLOCK_MONOTONIC); }));
}

}  // namespace epochalloc
