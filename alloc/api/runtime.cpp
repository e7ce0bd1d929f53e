#include "alloc/api/runtime.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "alloc/base/keep_errno.h"

namespace epochalloc::process {

// None has a constructor or destructor to run: malloc is called before the one and after the other.
constinit HeapTables tables;
constinit Os os;
constinit Heap heap(os, tables);
constinit ThreadCache OwnCache::no_cache;
[[gnu::tls_model("initial-exec")]] constinit thread_local ThreadCache* this_thread_cache =
    &OwnCache::no_cache;

namespace {

constexpr uint8_t kFreesToEarnCache = 64;

struct ThreadState {
  ThreadCache* cache = nullptr;  // the fast path has it too, unless the heap is checking
  uint8_t frees_without_cache = 0;
  bool exiting = false;
};
[[gnu::tls_model("initial-exec")]] constinit thread_local ThreadState this_thread;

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

void retire_own_cache(void* /*cache*/) {
  this_thread.exiting = true;
  ThreadCache* cache = std::exchange(this_thread.cache, nullptr);
  this_thread_cache = &OwnCache::no_cache;
  if (cache != nullptr && heap.caches().retire_unless_forking(*cache)) {
    heap.reclaimer().after_free();
  }
}

[[gnu::destructor]] void verify_at_exit() { heap.verify_freed_blocks(); }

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

ThreadCache* existing_cache() { return this_thread.cache; }

ThreadCache* cache_for_free() {
  if (existing_cache() == nullptr && !this_thread.exiting &&
      ++this_thread.frees_without_cache >= kFreesToEarnCache) {
    this_thread.frees_without_cache = 0;
    const OwnCache create;
  }
  return existing_cache();
}

void OwnCache::obtain() {
  cache_ = this_thread.cache;
  if (cache_ != nullptr) return;
  const KeepErrno keep;
  cache_ = enabled() ? heap.caches().acquire() : nullptr;
  if (cache_ == nullptr) return;
  pthread_once(&exit_key_once,
               [] { has_exit_key = pthread_key_create(&exit_key, retire_own_cache) == 0; });
  // A thread that kept a cache from before the settings could be read would never read them.
  borrowed_ = this_thread.exiting || !has_exit_key || !libc_has_started.get();
  if (borrowed_) return;
  // In this order, because setting a key may allocate.
  this_thread.cache = cache_;
  if (!heap.checking()) this_thread_cache = cache_;
  pthread_setspecific(exit_key, cache_);
}

}  // namespace epochalloc::process
