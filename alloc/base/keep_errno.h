#pragma once

#include <cerrno>

namespace epochalloc {

// Restores errno at the end of a scope: free must not change it, nor should a malloc that succeeds.
class KeepErrno {
 public:
  KeepErrno() = default;
  KeepErrno(const KeepErrno&) = delete;
  KeepErrno& operator=(const KeepErrno&) = delete;
  ~KeepErrno() { errno = saved_; }

 private:
  int saved_ = errno;
};

}  // namespace epochalloc
