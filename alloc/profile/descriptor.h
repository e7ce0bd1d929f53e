#pragma once

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace epochalloc::profile {

// A file that is open for a moment. Like all files in this layer it is used through system calls,
// as libc's wrappers are cancellation points, and hosts interpose them with code that allocates.
class Descriptor {
 public:
  explicit Descriptor(long number) : number_(number) {}
  Descriptor(const char* path, int flags)
      : number_(syscall(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC, 0600)) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (is_open()) syscall(SYS_close, number_);
  }

  bool is_open() const { return number_ >= 0; }
  long number() const { return number_; }

 private:
  long number_;
};

}  // namespace epochalloc::profile
