#pragma once

#include <pthread.h>

#include "alloc/base/wait.h"
#include "alloc/os/os.h"

namespace epochalloc {

// The right to release, which one thread has at a time. It is held over system calls, so unlike a
// lock it is never waited for without end, and fork does not take it.
class Releaser {
 public:
  // A hook on madvise or munmap may free or purge, and must not then wait for itself.
  bool begin(Os& os, bool waits) {
    return !is_caller() && wait_until(os, waits ? kSecondNs : 0, [&] {
      uintptr_t nobody = 0;
      return thread_.compare_exchange_strong(nobody, pthread_self());
    });
  }
  void end() { thread_.store(0, std::memory_order_release); }
  // For a forked child.
  void free_from_lost_thread() {
    if (!is_caller()) end();
  }

 private:
  bool is_caller() const { return thread_.load() == pthread_self(); }

  std::atomic<uintptr_t> thread_{0};
};

}  // namespace epochalloc
