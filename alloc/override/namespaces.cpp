// The kernel refuses some changes of namespace to a process with a second thread, so the idle
// thread is stopped round them.
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "alloc/base/keep_errno.h"
#include "alloc/override/backend.h"

namespace {

template <class... Arguments>
int call_alone(const char* name, long number, Arguments... arguments) {
  auto* next = epochalloc::backend::next_function<int(Arguments...)>(name);
  epochalloc_private_allow_threads(0);
  const int result =
      next != nullptr ? next(arguments...) : static_cast<int>(syscall(number, arguments...));
  const epochalloc::KeepErrno keep;
  epochalloc_private_allow_threads(1);
  return result;
}

}  // namespace

extern "C" {

EPOCHALLOC_API int unshare(int flags) noexcept { return call_alone("unshare", SYS_unshare, flags); }

EPOCHALLOC_API int setns(int descriptor, int kind) noexcept {
  return call_alone("setns", SYS_setns, descriptor, kind);
}

}  // extern "C"
