// Keeps the heap whole across fork.
#include <pthread.h>

#include "alloc/process/host.h"
#include "alloc/process/idle_thread.h"
#include "alloc/process/observer.h"
#include "alloc/process/private_api.h"
#include "alloc/process/runtime.h"

namespace epochalloc::process {
namespace {

void before_fork() {
  forbid_idle_thread();
  host::before_fork();
  lock_observer_for_fork();
  heap.lock_for_fork(existing_cache());
}

void after_fork(bool in_child) {
  heap.unlock_after_fork(in_child);
  unlock_observer_after_fork(in_child);
  host::after_fork(in_child);
  allow_idle_thread(in_child);
}

constinit std::atomic<bool> watching{false};

[[gnu::constructor]] void watch_forks() {
  if (watching.exchange(true)) return;
  init_idle_thread();
  pthread_atfork(
      before_fork, [] { after_fork(false); }, [] { after_fork(true); });
}

}  // namespace
}  // namespace epochalloc::process

void epochalloc_private_watch_forks() noexcept { epochalloc::process::watch_forks(); }
