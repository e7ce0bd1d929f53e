#include "alloc/api/idle_thread.h"

#include <link.h>
#include <pthread.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>

#include "alloc/api/host.h"
#include "alloc/api/observer.h"
#include "alloc/api/runtime.h"
#include "alloc/base/keep_errno.h"

namespace epochalloc::process {
namespace {

// Libc takes the program's thread-local storage out of this, so a larger one is tried too.
constexpr size_t kStackBytes[] = {512 * kKiB, 16 * kMiB};
constexpr uint64_t kRetryNs = kSecondNs;
constexpr uint64_t kExitPollNs = 20'000;
// The thread could be stuck in another library's madvise hook, and that must not hang a fork.
constexpr uint64_t kLongestExitWaitNs = 2 * kSecondNs;

constexpr pid_t kNoThread = 0;
constexpr pid_t kStarting = -1;

constinit Lock control;                  // held while starting, and while the thread is forbidden
constinit Relaxed<pid_t> owner_pid;      // 0 until the library's constructor has run
constinit std::atomic<pid_t> thread_id;  // of the latest thread, which may have gone
constinit std::atomic<bool> ticking;     // false once the thread has no more to do with the heap
constinit std::atomic<uint32_t> stop_asked;
constinit uint64_t next_attempt_ns = 0;  // `control` guards it

// False once there is nothing left to watch.
bool tick(Reclaimer& reclaimer) {
  host::before_tick();
  if (reclaimer.tick()) return true;
  if (host::settle()) return false;
  reclaimer.wake();
  return true;
}

void* watch_heap(void* /*unused*/) {
  thread_id.store(static_cast<pid_t>(syscall(SYS_gettid)));
  prctl(PR_SET_NAME, "epochalloc-idle", 0, 0, 0);
  Reclaimer& reclaimer = heap.reclaimer();
  do {
    futex_wait(stop_asked, 0, reclaimer.tick_interval_ns());
    observe_idle_tick(false);
  } while (stop_asked.load() == 0 && tick(reclaimer));
  if (stop_asked.load() == 0) observe_idle_tick(true);
  ticking.store(false);
  return nullptr;
}

bool create_thread() {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  int error = EINVAL;
  for (size_t index = 0; error == EINVAL && index < std::size(kStackBytes); ++index) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, kStackBytes[index]);
    pthread_t thread{};
    error = pthread_create(&thread, &attributes, watch_heap, nullptr);
    pthread_attr_destroy(&attributes);
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return error == 0;
}

// Asks the kernel, which counts a thread for a moment longer than pthread_join would wait.
bool thread_exists() {
  const pid_t id = thread_id.load();
  if (id == kNoThread) return false;
  if (id == kStarting || syscall(SYS_tgkill, owner_pid.get(), id, 0) == 0) return true;
  thread_id.store(kNoThread);
  return false;
}

void start_with_control() {
  Reclaimer& reclaimer = heap.reclaimer();
  if (!reclaimer.at_rest() || os.now_ns() < next_attempt_ns) return reclaimer.decline_waking();
  if (ticking.load()) return;
  reclaimer.wake();
  if (!settings().idle_ns) return;
  stop_asked.store(0);
  ticking.store(true);
  thread_id.store(kStarting);
  if (create_thread()) return;
  // With nobody to watch it, the heap goes on releasing as it frees: slower, but no larger.
  thread_id.store(kNoThread);
  ticking.store(false);
  next_attempt_ns = os.now_ns() + kRetryNs;
  reclaimer.rest(existing_cache());
}

}  // namespace

bool is_in_loader(const void* code) {
  const Address base = getauxval(AT_BASE);
  if (base == 0) return false;
  const auto* header = pointer_to<const ElfW(Ehdr)>(base);
  const std::span segments(pointer_to<const ElfW(Phdr)>(base + header->e_phoff), header->e_phnum);
  return std::ranges::any_of(segments, [&](const ElfW(Phdr) & segment) {
    return segment.p_type == PT_LOAD && address_of(code) - base - segment.p_vaddr < segment.p_memsz;
  });
}

void init_idle_thread() { owner_pid.set(getpid()); }

void start_idle_thread(const void* caller) {
  const KeepErrno keep;
  // A vfork child shares our memory but not our threads.
  if (is_in_loader(caller) || getpid() != owner_pid.get() || !control.try_lock()) return;
  start_with_control();
  control.unlock();
}

void forbid_idle_thread() {
  const KeepErrno keep;
  control.lock();
  if (getpid() != owner_pid.get()) return;
  if (thread_exists()) {
    stop_asked.store(1);
    futex_wake_one(stop_asked);
    const uint64_t deadline_ns = os.now_ns() + kLongestExitWaitNs;
    while (thread_exists() && os.now_ns() < deadline_ns) os.sleep_ns(kExitPollNs);
    // If it is still there, the number has gone to another thread, which must not be awaited again.
    if (!ticking.load()) thread_id.store(kNoThread);
  }
  // Nothing will watch the cache now, and a child has no use for its parent's.
  if (!heap.reclaimer().at_rest() && settings().idle_ns) heap.reclaimer().rest(existing_cache());
}

void allow_idle_thread(bool in_forked_child) {
  if (in_forked_child) {
    init_idle_thread();
    thread_id.store(kNoThread);
    ticking.store(false);
  }
  control.unlock();
}

}  // namespace epochalloc::process
