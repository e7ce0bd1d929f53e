#include "alloc/api/runtime.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "alloc/base/keep_errno.h"
#include "alloc/os/files.h"

namespace epochalloc::process {

// None has a constructor or destructor to run: malloc is called before the one and after the other.
constinit HeapTables tables;
constinit Os os;
constinit Heap heap(os, tables);
constinit ThreadHeap closed_heap;
[[gnu::tls_model("initial-exec")]] constinit thread_local ThreadHeap* fast_heap = &closed_heap;
[[gnu::tls_model("initial-exec")]] constinit thread_local ThreadState this_thread;

namespace {

constexpr uint8_t kFreesToEarnHeap = 64;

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
  heap.configure(current_settings);
  settings_are_read.store(true, std::memory_order_release);
}

void retire_own_heap(void* /*heap*/) {
  const HeapCall call(nullptr);
  this_thread.exiting = true;
  this_thread.frees_without_heap = 0;
  ThreadHeap* thread = std::exchange(this_thread.heap, nullptr);
  fast_heap = &closed_heap;
  if (thread != nullptr && heap.threads().retire_unless_forking(*thread)) {
    heap.scavenger().stop_deferring();
    heap.scavenger().after_free();
  }
}

[[gnu::destructor]] void verify_at_exit() {
  heap.verify_freed_blocks();
  if (kAssertions && has_one_thread()) heap.recount();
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

bool has_earned_heap() {
  if (existing_heap() != nullptr || this_thread.frees_without_heap == kFreesToEarnHeap) return true;
  ++this_thread.frees_without_heap;
  return false;
}

void OwnHeap::Loan::repay() const {
  const HeapCall call(nullptr);
  heap.threads().retire(*thread);
  heap.scavenger().after_free();
}

ThreadHeap* OwnHeap::obtain() {
  const KeepErrno keep;
  const HeapCall call(nullptr);
  ThreadHeap* thread = enabled() ? heap.threads().acquire() : nullptr;
  if (thread == nullptr) return nullptr;
  pthread_once(&exit_key_once,
               [] { has_exit_key = pthread_key_create(&exit_key, retire_own_heap) == 0; });
  // A thread that kept a heap from before the settings could be read would never read them.
  if (this_thread.exiting || !has_exit_key || !libc_has_started.get()) return loan_.thread = thread;
  // In this order, because setting a key may allocate.
  this_thread.heap = thread;
  if (!heap.checking()) fast_heap = thread;
  pthread_setspecific(exit_key, thread);
  return thread;
}

}  // namespace epochalloc::process
