#pragma once

#include <csignal>
#include <initializer_list>

namespace epochalloc {

// For a scope that a handler must not interrupt, since the handler may fork.
class BlockSignals {
 public:
  BlockSignals() {
    sigset_t all;
    sigfillset(&all);
    // A blocked fault kills, where a sandbox or a debugger would have handled it.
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
