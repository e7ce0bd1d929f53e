#include "alloc/os/files.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <charconv>

#include "alloc/base/keep_errno.h"
#include "alloc/base/layout.h"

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

bool has_nearby_core() {
  const KeepErrno keep;
  cpu_set_t cores;
  char nodes[8];
  return sched_getaffinity(0, sizeof cores, &cores) == 0 && CPU_COUNT(&cores) > 1 &&
         read_file("/sys/devices/system/node/online", nodes).size() <= sizeof "0";
}

bool has_one_thread() {
  char buffer[4096];
  return read_file("/proc/self/status", buffer).find("\nThreads:\t1\n") != std::string_view::npos;
}

size_t anonymous_resident_bytes() {
  char buffer[160];
  const std::string_view text = read_file("/proc/self/statm", buffer);
  const char* cursor = text.data();
  const char* const end = cursor + text.size();
  size_t pages[3] = {};  // mapped, resident, and resident but backed by a file
  for (size_t& field : pages) {
    if (cursor == end) return 0;
    cursor = std::from_chars(cursor, end, field).ptr;
    if (cursor != end) ++cursor;
  }
  return minus_or_zero(pages[1], pages[2]) * static_cast<size_t>(getpagesize());
}

}  // namespace epochalloc
