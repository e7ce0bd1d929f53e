#include "alloc/process/background.h"

#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "alloc/base/block_signals.h"
#include "alloc/base/keep_errno.h"
#include "alloc/base/wait.h"
#include "alloc/os/file_thread.h"
#include "alloc/process/holders.h"
#include "alloc/process/host.h"
#include "alloc/process/observer.h"
#include "alloc/process/runtime.h"

namespace epochalloc::process::background {
namespace {

// Libc takes the program's thread-local storage out of this, so a larger one is tried too.
constexpr size_t kStackBytes[] = {512 * kKiB, 16 * kMiB};
constexpr uint64_t kRetryNs = kSecondNs;
// The thread could be stuck in another library's madvise hook, and that must not hang a fork.
constexpr uint64_t kLongestExitWaitNs = 2 * kSecondNs;

// Python counts threads just after a fork, so chores alone start none for this long.
constexpr uint64_t kQuietAfterForkNs = 100 * kMillisecondNs;

// For looking at the memory limit and for questions, however long the idle time is.
constexpr uint64_t kLongestSleepNs = 250 * kMillisecondNs;
constexpr uint64_t kListeningPeriodNs = 500 * kMillisecondNs;

constexpr pid_t kNoThread = 0;
constexpr pid_t kStarting = -1;

constinit Lock control;                  // held while starting, and while the thread is forbidden
constinit Relaxed<pid_t> owner_pid;      // 0 until the library's constructor has run
constinit std::atomic<pid_t> thread_id;  // of the latest thread, which may have gone
constinit std::atomic<bool> ticking;     // false once the thread has no more to do with the heap
constinit std::atomic<bool> listening;   // the heap is asleep; who clears this decides what follows
constinit Relaxed<uint64_t> next_attempt_ns;  // 0 unless the last attempt to start it failed
constinit Relaxed<uint64_t> quiet_until_ns;

enum Request : uint32_t { kChores = 1, kStop = 2, kWake = 4 };
constinit std::atomic<uint32_t> requests;

void request(Request what) {
  if ((requests.load() & what) == 0 && (requests.fetch_or(what) & what) == 0)
    futex_wake_one(requests);
}

// False once there is nothing left to watch.
bool tick(Scavenger& scavenger) {
  host::before_tick();
  if (os.now_ns() < scavenger.tick_due_ns() || scavenger.tick()) return true;
  if (host::settle()) return false;
  scavenger.wake();
  return true;
}

// True once the heap is asleep, and false if the thread is to stop.
bool watch_heap() {
  Scavenger& scavenger = heap.scavenger();
  for (uint64_t ticked_ns = os.now_ns();;) {
    const uint64_t due_ns = std::min(ticked_ns + kLongestSleepNs, scavenger.tick_due_ns());
    futex_wait(requests, 0, minus_or_zero(due_ns, os.now_ns()));
    const uint32_t asked = requests.fetch_and(kStop);
    if ((asked & kStop) != 0) return false;
    const bool is_due = os.now_ns() >= due_ns;
    if (is_due || (asked & kChores) != 0) {
      host::do_chores();
      observe_in_background(false);
    }
    if (!is_due) continue;
    ticked_ns = os.now_ns();
    holders::poll();
    if (tick(scavenger)) continue;
    observe_in_background(true);
    return true;
  }
}

// A process whose own threads have all ended must not be kept alive by our two. The first thread
// is counted even then, but takes the link to the program with it.
bool is_last_thread() {
  constexpr nlink_t kLinksBesidesThreads = 2;
  struct stat tasks {};
  char program = 0;
  if (syscall(SYS_newfstatat, AT_FDCWD, "/proc/self/task", &tasks, 0) != 0) return true;
  return tasks.st_nlink <= kLinksBesidesThreads + 3 &&
         syscall(SYS_readlinkat, AT_FDCWD, "/proc/self/exe", &program, 1) < 0;
}

// Nothing but a signal could start a thread in a worker that is blocked, so this one stays to hear
// questions. True once the heap is awake again.
bool listen() {
  listening.store(true);
  while (true) {
    futex_wait(requests, 0, kListeningPeriodNs);
    const uint32_t asked = requests.fetch_and(kStop);
    if ((asked & kWake) != 0) {
      request(kChores);
      return true;
    }
    if (((asked & kStop) != 0 || is_last_thread()) && listening.exchange(false)) return false;
    observe_while_asleep();
    holders::poll();
  }
}

bool is_counted(pid_t id) { return syscall(SYS_tgkill, owner_pid.get(), id, 0) == 0; }

void stop_file_thread() {
  const pid_t id = file_thread::stop();
  wait_until(os, kLongestExitWaitNs, [&] { return !is_counted(id); });
}

void* run(void* /*unused*/) {
  file_thread::become_client();
  thread_id.store(static_cast<pid_t>(syscall(SYS_gettid)));
  prctl(PR_SET_NAME, "epochalloc-idle", 0, 0, 0);
  while (watch_heap() && holders::wants_listener() && listen()) {
  }
  stop_file_thread();
  ticking.store(false);
  return nullptr;
}

// Asks the kernel, which counts a thread for a moment longer than pthread_join would wait.
bool thread_exists() {
  const pid_t id = thread_id.load();
  if (id == kNoThread) return false;
  if (id == kStarting || is_counted(id)) return true;
  thread_id.store(kNoThread);
  return false;
}

void start_with_control() {
  Scavenger& scavenger = heap.scavenger();
  if (!scavenger.is_asleep() || os.now_ns() < next_attempt_ns.get())
    return scavenger.decline_waking();
  if (settings().idle_ns && settings().diagnosis) recorder.prepare_for_background(heap);
  if (listening.exchange(false)) {
    scavenger.wake();
    return request(kWake);
  }
  if (ticking.load()) return;
  scavenger.wake();
  if (!settings().idle_ns) return;
  requests.fetch_and(~kStop);
  ticking.store(true);
  thread_id.store(kStarting);
  if (create_thread(file_thread::serve)) {
    if (create_thread(run)) return next_attempt_ns.set(0);
    stop_file_thread();
  }
  // With nobody to watch it, the heap goes on releasing as it frees: slower, but no larger.
  thread_id.store(kNoThread);
  ticking.store(false);
  next_attempt_ns.set(os.now_ns() + kRetryNs);
  scavenger.fall_asleep(existing_heap());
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

bool create_thread(void* (*work)(void*), pthread_t* joinable) {
  int error = EINVAL;
  for (size_t index = 0; error == EINVAL && index < std::size(kStackBytes); ++index) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    if (joinable == nullptr) pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, kStackBytes[index]);
    pthread_t thread{};
    error = pthread_create(joinable != nullptr ? joinable : &thread, &attributes, work, nullptr);
    pthread_attr_destroy(&attributes);
  }
  return error == 0;
}

void init() { owner_pid.set(getpid()); }

bool is_own_process() { return getpid() == owner_pid.get(); }

void start(const void* caller) {
  const KeepErrno keep;
  // A vfork child shares our memory but not our threads.
  if (is_in_loader(caller) || !file_thread::is_programs_thread() || !is_own_process()) return;
  const BlockSignals block;
  const std::unique_lock guard(control, std::try_to_lock);
  if (guard) start_with_control();
}

void request_chores(const void* caller) {
  request(kChores);
  if (heap.scavenger().is_asleep() && os.now_ns() >= quiet_until_ns.get()) start(caller);
}

bool is_available() { return settings().idle_ns && next_attempt_ns.get() == 0; }

bool lacks_listener() {
  return !ticking.load(std::memory_order_relaxed) && is_available() && holders::wants_listener();
}

void forbid(bool interrupted) {
  const KeepErrno keep;
  control.lock();
  if (!is_own_process()) return;
  // A thread that has ended cleared `ticking` last, so reading that orders its work before a fork.
  static_cast<void>(ticking.load());
  if (thread_exists()) {
    request(kStop);
    // It may be blocked on a lock that the interrupted call holds, and is then as good as gone.
    const uint64_t blocked = Lock::failed_attempts() + 2;
    wait_until(os, kLongestExitWaitNs, [&] {
      return !thread_exists() || (interrupted && Lock::failed_attempts() >= blocked);
    });
    // If it is still there, the number has gone to another thread, which must not be awaited again.
    if (!ticking.load() && !interrupted) thread_id.store(kNoThread);
  }
  Scavenger& scavenger = heap.scavenger();
  if (scavenger.is_asleep() || !settings().idle_ns) return;
  // Nothing will watch the cache now, and a child has no use for its parent's.
  interrupted ? scavenger.stop_watching() : scavenger.fall_asleep(existing_heap());
}

void allow(bool in_forked_child) {
  if (in_forked_child) {
    init();
    thread_id.store(kNoThread);
    ticking.store(false);
    listening.store(false);
    file_thread::forget_in_child();
    holders::forget_in_child();
  }
  if (!in_forked_child) quiet_until_ns.set(os.now_ns() + kQuietAfterForkNs);
  control.unlock();
}

}  // namespace epochalloc::process::background
