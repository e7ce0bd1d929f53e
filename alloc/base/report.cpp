#include "alloc/base/report.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <charconv>
#include <csignal>
#include <cstdlib>
#include <cstring>

#include "alloc/base/keep_errno.h"
#include "alloc/base/layout.h"
#include "alloc/base/relaxed.h"

namespace epochalloc {
namespace {

constinit Relaxed<bool> stopping;

// Writing to a closed pipe, or past `ulimit -f`, raises a signal that would kill the host. These
// are raw system calls because write() and sigtimedwait() are cancellation points, and malloc is
// not.
void write_without_signal(std::string_view line) {
  sigset_t signals;
  sigset_t before;
  sigset_t pending;
  sigemptyset(&signals);
  sigaddset(&signals, SIGPIPE);
  sigaddset(&signals, SIGXFSZ);
  pthread_sigmask(SIG_BLOCK, &signals, &before);
  sigpending(&pending);
  if (syscall(SYS_write, STDERR_FILENO, line.data(), line.size()) < 0) {
    // Discard the signal that the write raised, but not one that was already pending.
    for (const int signal : {SIGPIPE, SIGXFSZ}) {
      if (sigismember(&pending, signal) == 1) sigdelset(&signals, signal);
    }
    const timespec no_wait{};
    syscall(SYS_rt_sigtimedwait, &signals, nullptr, &no_wait, _NSIG / 8);
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

}  // namespace

size_t format_line(TextParts parts, char* line, size_t capacity) {
  if (capacity == 0) return 0;
  size_t length = 0;
  for (const std::string_view part : parts) {
    for (const char c : part) {
      const bool control = static_cast<unsigned char>(c) < ' ' || c == '\x7f';
      if (length + 1 < capacity) line[length++] = control ? '?' : c;
    }
  }
  line[length++] = '\n';
  return length;
}

void warn(TextParts parts) {
  const KeepErrno keep;
  constexpr std::string_view kPrefix = "epochalloc: ";
  char line[640];
  std::memcpy(line, kPrefix.data(), kPrefix.size());
  const size_t length =
      kPrefix.size() + format_line(parts, line + kPrefix.size(), sizeof line - kPrefix.size());
  write_without_signal({line, length});
}

void stop_on_misuse(std::string_view what, const void* block) {
  char digits[2 * sizeof(Address)];
  warn({what,
        " at 0x",
        {digits, std::to_chars(digits, std::end(digits), address_of(block), 16).ptr}});
  stopping.set(true);
  std::abort();
}

void stop_on_broken_invariant(const char* what, const char* file, int line) {
  char digits[16];
  const char* end = std::to_chars(std::begin(digits), std::end(digits), line).ptr;
  warn({"broken invariant at ", file, ":", {digits, end}, ": ", what});
  stopping.set(true);
  std::abort();
}

void finish_stopping() {
  if (!stopping.get()) return;
  std::signal(SIGABRT, SIG_DFL);
  std::abort();
}

}  // namespace epochalloc
