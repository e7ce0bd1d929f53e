#include "alloc/os/file_thread.h"

#include <gnu/libc-version.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstring>

#include "alloc/base/layout.h"
#include "alloc/base/lock.h"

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

enum class Role : uint8_t { kPrograms, kClient, kApart };
[[gnu::tls_model("initial-exec")]] constinit thread_local Role role = Role::kPrograms;

// A seccomp filter may kill the process at a call that it does not know, as systemd's does. A
// system whose libc makes this call has filters that know it.
bool may_call_close_range() {
  return strverscmp(gnu_get_libc_version(), "2.34") >= 0 || prctl(PR_GET_SECCOMP, 0, 0, 0, 0) == 0;
}

// Gives this thread a private table, with copies of the descriptors below `first_closed`. Without
// it, the thread goes on opening files in the program's table.
bool unshare_table(unsigned first_closed) {
  role = Role::kApart;
  return may_call_close_range() && syscall(kCloseRange, first_closed, ~0U, kUnshareTable) == 0;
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
  unshare_table(0);
  for (await_turn(kServers); job.work != nullptr; await_turn(kServers)) {
    job.work(job.argument);
    give_turn(kClients);
  }
  server_id = static_cast<pid_t>(syscall(SYS_gettid));
  give_turn(kClients);
  return nullptr;
}

void leave_table() {
  // A copy would keep a pipe open after the program has closed it.
  if (unshare_table(STDERR_FILENO + 1)) syscall(kCloseRange, STDIN_FILENO, STDOUT_FILENO, 0U);
}

void become_client() { role = Role::kClient; }

bool is_client() { return role == Role::kClient; }

bool is_programs_thread() { return role == Role::kPrograms; }

void hand_over(void (*work)(void*), void* argument) {
  job = {work, argument};
  give_turn(kServers);
  await_turn(kClients);
}

pid_t stop() {
  // If it is the last thread to end, it runs the program's exit handlers.
  role = Role::kPrograms;
  hand_over(nullptr, nullptr);
  return server_id;
}

void forget_in_child() { turn.store(kClients); }

}  // namespace epochalloc::file_thread
