// Keeps the heap whole across fork.
#include <pthread.h>

#include "alloc/process/background.h"
#include "alloc/process/host.h"
#include "alloc/process/observer.h"
#include "alloc/process/private_api.h"
#include "alloc/process/runtime.h"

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

using Fork = Heap::Fork;
constinit Relaxed<Fork> current_fork;  // background::forbid() keeps other forks out

bool override_is_loaded() { return &epochalloc_private_next != nullptr; }

Fork kind_of_fork(const ThreadHeap* own) {
  if (this_thread.calls_without_heap != 0 ||
      (own != nullptr && (own->busy.load() != 0 || own->calls.get() != 0))) {
    return Fork::kInterrupting;
  }
  const bool alone = &__libc_single_threaded != nullptr && __libc_single_threaded != 0;
  return alone ? Fork::kAlone : Fork::kAmongThreads;
}

void before_fork() {
  const Fork fork = kind_of_fork(existing_heap());
  background::forbid(fork == Fork::kInterrupting);
  current_fork.set(fork);
  host::before_fork(fork == Fork::kInterrupting);
  // fork takes this lock next. Its holder may be waiting for a stream whose holder is in malloc.
  if (override_is_loaded()) _IO_list_lock();
  if (fork != Fork::kAlone) sampler.lock_for_fork();
  heap.lock_for_fork(existing_heap(), fork);
}

void after_fork(bool in_child) {
  const Fork fork = current_fork.get();
  heap.unlock_after_fork(existing_heap(), fork, in_child);
  if (in_child) forget_lost_threads();
  if (in_child) restart_observer_in_child(fork == Fork::kInterrupting);
  if (fork != Fork::kAlone) sampler.unlock_after_fork();
  if (override_is_loaded()) in_child ? _IO_list_resetlock() : _IO_list_unlock();
  host::after_fork(in_child);
  background::allow(in_child);
}

constinit std::atomic<bool> watching{false};

[[gnu::constructor]] void watch_forks() {
  if (watching.exchange(true)) return;
  background::init();
  pthread_atfork(
      before_fork, [] { after_fork(false); }, [] { after_fork(true); });
}

}  // namespace
}  // namespace epochalloc::process

void epochalloc_private_watch_forks() noexcept { epochalloc::process::watch_forks(); }
