#include "alloc/os/file_thread.h"

#include <gnu/libc-version.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstring>

#include "alloc/base/layout.h"
#include "alloc/base/lock.h"
#include "alloc/base/relaxed.h"

namespace epochalloc::file_thread {
namespace {

// close_range and CLOSE_RANGE_UNSHARE, from Linux 5.9. glibc names them only from 2.34.
constexpr long kCloseRange = 436;
constexpr unsigned kUnshareTable = 2;
constexpr uint64_t kLongestFutexWaitNs = 3600 * kSecondNs;

// The two threads take turns, and whose turn it is owns `job` and `server_id`.
enum Turn : uint32_t { kClients, kServers };
constinit std::atomic<uint32_t> turn;
constinit struct {
  void (*work)(void*);  // null to stop
  void* argument;
} job{};
constinit pid_t server_id = 0;
constinit Relaxed<pthread_t> client;

// A seccomp filter may kill the process at a call that it does not know, as systemd's does. A
// system whose libc makes this call has filters that know it.
bool may_call_close_range() {
  return strverscmp(gnu_get_libc_version(), "2.34") >= 0 || prctl(PR_GET_SECCOMP, 0, 0, 0, 0) == 0;
}

void await_turn(Turn own) {
  for (uint32_t seen = 0; (seen = turn.load()) != own;) futex_wait(turn, seen, kLongestFutexWaitNs);
}

void give_turn(Turn other) {
  turn.store(other);
  futex_wake_one(turn);
}

}  // namespace

void* serve(void* /*unused*/) {
  prctl(PR_SET_NAME, "epochalloc-file", 0, 0, 0);
  // Without this, the files are opened in the program's table.
  if (may_call_close_range()) syscall(kCloseRange, 0U, ~0U, kUnshareTable);
  for (await_turn(kServers); job.work != nullptr; await_turn(kServers)) {
    job.work(job.argument);
    give_turn(kClients);
  }
  server_id = static_cast<pid_t>(syscall(SYS_gettid));
  give_turn(kClients);
  return nullptr;
}

void become_client() { client.set(pthread_self()); }

bool is_client() { return client.get() == pthread_self(); }

void hand_over(void (*work)(void*), void* argument) {
  job = {work, argument};
  give_turn(kServers);
  await_turn(kClients);
}

pid_t stop() {
  client.set({});
  hand_over(nullptr, nullptr);
  return server_id;
}

void forget_in_child() {
  client.set({});
  turn.store(kClients);
}

}  // namespace epochalloc::file_thread
