// A collection writes to every object that it covers, and so copies pages that a fork left shared.
// This tells which generations are cheap to collect: small ones, as after gc.freeze(), and those
// that CPython or the program has already collected since the fork.
#pragma once

#include <sys/wait.h>

#include <cerrno>

#include "alloc/base/keep_errno.h"
#include "alloc/base/relaxed.h"
#include "alloc/os/clocks.h"
#include "python_hook/pacer/collector.h"
#include "python_hook/pacer/pacing_rule.h"

namespace epochalloc::pacer {

class SharedPages {
 public:
  // Called from a fork handler, perhaps without the GIL. The other methods need the GIL.
  void note_fork(bool as_parent) {
    is_parent_.set(as_parent);
    forked_ns_.set(clock_ns(CLOCK_MONOTONIC));
    next_look_ns_.set(0);
    generations_.set(0);
  }
  void note_collection(size_t generation) { generations_.raise_to(generation + 1); }

  // How many generations, from the youngest, may be collected. It rechecks at doubling intervals.
  size_t unshared_generations(uint64_t now_ns) {
    if (generations_.get() < kGenerations && now_ns >= next_look_ns_.get()) {
      next_look_ns_.set(now_ns + minus_or_zero(now_ns, forked_ns_.get()) + kMillisecondNs);
      generations_.raise_to(is_parent_.get() && !has_children()
                                ? kGenerations
                                : collector::generations_within(kMostCopiedPages));
    }
    return generations_.get();
  }

 private:
  static constexpr size_t kMostCopiedPages = pages_for(8 * kMiB);

  static bool has_children() {
    const KeepErrno keep;
    siginfo_t child{};
    return waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT) == 0 || errno != ECHILD;
  }

  Relaxed<size_t> generations_{kGenerations};
  Relaxed<bool> is_parent_;
  Relaxed<uint64_t> forked_ns_;
  Relaxed<uint64_t> next_look_ns_;
};

}  // namespace epochalloc::pacer
