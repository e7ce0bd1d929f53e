// Keeps the heap whole across fork.
#include <pthread.h>

#include "alloc/api/host.h"
#include "alloc/api/idle_thread.h"
#include "alloc/api/observer.h"
#include "alloc/api/private_api.h"
#include "alloc/api/runtime.h"

// glibc's. The flag is there from 2.32.
extern "C" {
// NOLINTNEXTLINE(readability-redundant-declaration): this one makes it weak
[[gnu::weak]] extern char __libc_single_threaded;
void _IO_list_lock();
void _IO_list_unlock();
void _IO_list_resetlock();
}
#pragma weak epochalloc_private_next

namespace epochalloc::process {
namespace {

constinit Relaxed<bool> forking_alone;

bool override_is_loaded() { return &epochalloc_private_next != nullptr; }

void before_fork() {
  forbid_idle_thread();
  host::before_fork();
  // fork takes this lock next. Its holder may be waiting for a stream whose holder is in malloc.
  if (override_is_loaded()) _IO_list_lock();
  // As in glibc, a lone thread leaves the heap unlocked, so it may fork from a signal handler.
  forking_alone.set(&__libc_single_threaded != nullptr && __libc_single_threaded != 0);
  if (forking_alone.get()) return;
  lock_observer_for_fork();
  heap.lock_for_fork(existing_cache());
}

void after_fork(bool in_child) {
  if (!forking_alone.get()) heap.unlock_after_fork(in_child);
  unlock_observer_after_fork(in_child);
  if (override_is_loaded()) in_child ? _IO_list_resetlock() : _IO_list_unlock();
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
