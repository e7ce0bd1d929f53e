#include "alloc/process/runtime.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "alloc/base/keep_errno.h"
#include "alloc/os/files.h"
#include "alloc/process/private_api.h"

#pragma weak epochalloc_private_has_sanitizer

namespace epochalloc::process {

// None has a constructor or destructor to run: malloc is called before the one and after the other.
constinit HeapTables tables;
constinit Os os;
constinit Heap heap(os, tables);
constinit ThreadHeap closed_heap;
[[gnu::tls_model("initial-exec")]] constinit thread_local ThreadHeap* fast_heap = &closed_heap;
[[gnu::tls_model("initial-exec")]] constinit thread_local ThreadState this_thread;

namespace {

// So many threads keep a heap from their first allocation. Any other must first make this many
// calls, each of which costs it some tens of nanoseconds more.
constexpr size_t kThreadsWithoutLoans = 8;
constexpr uint16_t kLoansToEarnHeap = 4096;
constexpr uint8_t kExitingFreesWithoutWait = 64;

constinit Relaxed<size_t> threads_with_heap;

constinit Settings current_settings;
constinit std::atomic<bool> settings_are_read{false};
pthread_once_t settings_once = PTHREAD_ONCE_INIT;
pthread_once_t exit_key_once = PTHREAD_ONCE_INIT;
pthread_key_t exit_key;
bool has_exit_key = false;

constinit Relaxed<bool> libc_has_started;
[[gnu::constructor]] void note_libc_has_started() { libc_has_started.set(true); }

void load_settings() {
  // A set-uid program takes no orders from its caller's environment.
  if (getauxval(AT_SECURE) != 0) return;
  current_settings = read_settings(
      environ,
      [](TextParts fault, void* /*context*/) {
        char line[400];
        warn({{line, format_line(fault, line, sizeof line) - 1}, "; ignoring it"});
      },
      nullptr);
  if (&epochalloc_private_has_sanitizer != nullptr && epochalloc_private_has_sanitizer() != 0) {
    current_settings.disable = true;
  }
  heap.configure(current_settings);
  settings_are_read.store(true, std::memory_order_release);
}

void retire_own_heap(void* /*heap*/) {
  const HeapCall call(nullptr);
  this_thread.exiting = true;
  ThreadHeap* thread = std::exchange(this_thread.heap, nullptr);
  fast_heap = &closed_heap;
  if (thread == nullptr) return;
  threads_with_heap.add_shared(SIZE_MAX);
  if (heap.threads().retire(*thread)) heap.scavenger().after_free();
}

[[gnu::destructor]] void verify_at_exit() {
  heap.verify_freed_blocks();
  if (kAssertions && read_field("/proc/self/stat", kStatThreads) == 1) heap.recount();
}

}  // namespace

const Settings& settings() {
  static constexpr Settings kDefaults;
  // Until libc has started there is no environment, though the loader may already allocate.
  if (!libc_has_started.get()) {
    if (environ == nullptr) return kDefaults;
    note_libc_has_started();
  }
  const KeepErrno keep;
  pthread_once(&settings_once, load_settings);
  return current_settings;
}

const Settings* settings_if_read() {
  return settings_are_read.load(std::memory_order_acquire) ? &current_settings : nullptr;
}

bool enabled() { return !settings().disable; }

bool is_primary() {
  Dl_info first{};
  Dl_info own{};
  // A copy that was loaded privately is not in the global scope, and has no rival there.
  void* exported = dlsym(RTLD_DEFAULT, "epochalloc_version");
  return exported == nullptr || dladdr(exported, &first) == 0 || dladdr(&tables, &own) == 0 ||
         first.dli_fbase == own.dli_fbase;
}

bool may_wait_to_free() {
  if (!this_thread.exiting || this_thread.frees_while_exiting == kExitingFreesWithoutWait) {
    return true;
  }
  ++this_thread.frees_while_exiting;
  return false;
}

void forget_lost_threads() { threads_with_heap.set(existing_heap() != nullptr ? 1 : 0); }

void OwnHeap::Loan::repay() const {
  const HeapCall call(nullptr);
  this_thread.heap = nullptr;
  heap.threads().put_back(*thread);
}

ThreadHeap* OwnHeap::obtain(Need need) {
  const KeepErrno keep;
  const HeapCall call(nullptr);
  ThreadHeap* thread = enabled() ? heap.threads().acquire() : nullptr;
  if (thread == nullptr) return nullptr;
  pthread_once(&exit_key_once,
               [] { has_exit_key = pthread_key_create(&exit_key, retire_own_heap) == 0; });
  this_thread.heap = thread;
  // Libc also frees for threads whose exit handlers have run, so a few frees must earn no heap.
  const bool has_earned =
      need == Need::kEpoch || this_thread.loans == kLoansToEarnHeap ||
      (need == Need::kAllocate && threads_with_heap.get() < kThreadsWithoutLoans);
  // A thread that kept a heap from before the settings could be read would never read them.
  if (!has_earned || this_thread.exiting || !has_exit_key || !libc_has_started.get()) {
    if (this_thread.loans < kLoansToEarnHeap) ++this_thread.loans;
    return loan_.thread = thread;
  }
  threads_with_heap.add_shared(1);
  // Setting a key may allocate, so the thread has its heap by now.
  if (!heap.checking()) fast_heap = thread;
  pthread_setspecific(exit_key, thread);
  return thread;
}

}  // namespace epochalloc::process
