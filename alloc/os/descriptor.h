#pragma once

#include <dirent.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <span>

#include "alloc/base/check.h"
#include "alloc/base/keep_errno.h"
#include "alloc/os/file_thread.h"

namespace epochalloc {

// A short-lived file descriptor. It uses raw system calls, because libc's wrappers are cancellation
// points, and programs may interpose them with code that allocates. Code that the background thread
// may run opens one only inside with_files().
class Descriptor {
 public:
  explicit Descriptor(long number) : number_(number) {}
  Descriptor(const char* path, int flags)
      : number_(syscall(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC, 0600)) {
    EPOCHALLOC_ASSERT(!file_thread::is_client());
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (is_open()) syscall(SYS_close, number_);
  }

  bool is_open() const { return number_ >= 0; }
  long number() const { return number_; }
  // 0 at the end, and on failure.
  size_t read(std::span<char> buffer) const {
    return std::max(syscall(SYS_read, number_, buffer.data(), buffer.size()), 0L);
  }

 private:
  KeepErrno keep_;  // restores errno after the file is closed
  long number_;
};

// Calls `visit(name)` for each entry of a directory but the hidden ones. It allocates nothing.
template <class Visit>
void for_each_entry(const char* path, Visit visit) {
  with_files([&] {
    const Descriptor directory(path, O_RDONLY | O_DIRECTORY);
    alignas(dirent64) char buffer[1024];
    for (long got = 0;
         (got = syscall(SYS_getdents64, directory.number(), buffer, sizeof buffer)) > 0;) {
      for (long offset = 0; offset < got;) {
        const auto* entry = reinterpret_cast<const dirent64*>(buffer + offset);
        offset += entry->d_reclen;
        if (entry->d_name[0] != '.') visit(entry->d_name);
      }
    }
  });
}

}  // namespace epochalloc
