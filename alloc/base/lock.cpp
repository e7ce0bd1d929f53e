#include "alloc/base/lock.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <ctime>

#include "alloc/base/keep_errno.h"
#include "alloc/base/layout.h"
#include "alloc/base/report.h"

namespace epochalloc {
namespace {

// Critical sections last well under a microsecond, which is less than a sleep costs.
constexpr int kSpins = 100;

constinit Relaxed<uint64_t> failures;
constinit Relaxed<uint32_t> last_id;

void pause_briefly() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

}  // namespace

bool futex_wait(std::atomic<uint32_t>& word, uint32_t expected, uint64_t timeout_ns) {
  const KeepErrno keep;
  const timespec timeout{static_cast<time_t>(timeout_ns / kSecondNs),
                         static_cast<long>(timeout_ns % kSecondNs)};
  return syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, expected, &timeout) == 0 ||
         errno != ETIMEDOUT;
}

void futex_wake_one(std::atomic<uint32_t>& word) {
  const KeepErrno keep;
  syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, 1);
}

void Lock::lock_contended() {
  for (int spin = 0; spin < kSpins; ++spin) {
    pause_briefly();
    if (state_.load(std::memory_order_relaxed) == kFree && try_lock()) return;
  }
  uint64_t waited_ns = 0;
  while (true) {
    uint32_t seen = state_.load(std::memory_order_relaxed);
    const uint32_t marked = (seen == kFree ? own_id() : seen) | kWaitedFor;
    if (!state_.compare_exchange_weak(seen, marked, std::memory_order_acquire)) continue;
    if (seen == kFree) return;
    failures.add_shared(1);
    if (!futex_wait(state_, marked, kMillisecondNs)) waited_ns += kMillisecondNs;
    if (waited_ns >= kSecondNs) finish_stopping();
  }
}

uint32_t Lock::new_id() {
  const uint32_t id = last_id.add_shared(2);
  return id != kFree ? id : last_id.add_shared(2);
}

uint64_t Lock::failed_attempts() { return failures.get(); }

}  // namespace epochalloc
