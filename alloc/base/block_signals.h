#pragma once

#include <csignal>
#include <initializer_list>

namespace epochalloc {

// Blocks signals for a scope that a signal handler must not interrupt, because it may fork.
class BlockSignals {
 public:
  BlockSignals() {
    sigset_t all;
    sigfillset(&all);
    // A fault signal that is blocked kills the process, even if a sandbox or debugger handles it.
    for (const int fault : {SIGSEGV, SIGBUS, SIGSYS, SIGTRAP}) sigdelset(&all, fault);
    pthread_sigmask(SIG_BLOCK, &all, &before_);
  }
  BlockSignals(const BlockSignals&) = delete;
  BlockSignals& operator=(const BlockSignals&) = delete;
  ~BlockSignals() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_;
};

}  // namespace epochalloc
