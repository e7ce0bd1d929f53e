#include "alloc/api/host.h"

#include "alloc/api/idle_thread.h"
#include "alloc/base/keep_errno.h"
#include "alloc/compat/other_malloc_watch.h"
#include "alloc/compat/ucx_watch.h"
#include "alloc/os/clocks.h"
#include "alloc/os/limit_watch.h"

namespace epochalloc::process::host {

constinit Relaxed<bool> follows_epochs;

namespace {

// What another malloc may keep: less than this is not worth a walk of its heap.
constexpr size_t kOtherKeepsBytes = 4 * kMiB;
constexpr size_t kOtherKeepsAtLeastBytes = 1 * kMiB;

// Guards looking, for the next two. Nobody waits for it: one look serves all threads.
constinit Lock looking;
constinit LimitWatch limit;
constinit UcxWatch ucx;
constinit OtherMallocWatch other(os, heap.pages());

void look_at_ucx() {
  const uint64_t calls =
      heap.pages().total([](const PagePool& pool) { return pool.released().calls.get(); });
  if (!ucx.is_due(calls)) return;
  const std::unique_lock guard(looking, std::try_to_lock);
  if (!guard || !ucx.is_due(calls)) return;
  ucx.look(calls, os.now_ns());
  if (ucx.is_unbounded()) heap.reclaimer().release_sparingly(true, ucx.floor_bytes());
}

void look_at_limit() {
  if (!limit.is_due(coarse_now_ns())) return;
  const std::unique_lock guard(looking, std::try_to_lock);
  if (!guard) return;
  limit.look(os, settings().limit_bytes,
             heap.pages().total(&PagePool::releasable_pages) * kPageBytes);
  heap.reclaimer().cap_budget(limit.allowance_bytes());
  // With no ticks, only an epoch can notice that the rest of the cgroup has grown.
  if (!settings().idle_ns && limit.limit_bytes() != 0) follows_epochs.set(true);
}

void keep_under_limit() {
  // A heap that keeps nothing warm has nothing to give up, so a small program reads no file.
  if (!heap.reclaimer().at_rest() || ucx.is_unbounded()) look_at_limit();
}

// Its purges feed UCX's queue too, in ranges that we can neither choose nor count.
size_t other_keeps(size_t wanted_bytes) {
  const size_t bytes = ucx.is_unbounded() ? SIZE_MAX : wanted_bytes;
  return std::min(bytes,
                  std::max(limit.allowance_bytes().value_or(bytes), kOtherKeepsAtLeastBytes));
}

size_t other_keeps_while_working() {
  return other_keeps(
      std::max(settings().retain_bytes.value_or(kOtherKeepsBytes), kOtherKeepsAtLeastBytes));
}

// What has to wait is left to the idle thread, in case no epoch follows.
void purge_other_later() {
  if (other.is_sizeable() && heap.reclaimer().at_rest() && settings().idle_ns) {
    start_idle_thread(nullptr);
  }
}

// The loader's lock is safe to take now, and may never be again.
[[gnu::constructor]] void find_other() {
  const KeepErrno keep;
  if (epochalloc_serves_malloc() != 0) return;
  other.attach(find_other_malloc());
  follows_epochs.set(other.is_attached());
}

}  // namespace

void after_growth() {
  heap.reclaimer().forget_growth();
  look_at_ucx();
  keep_under_limit();
}

void after_epoch() {
  const uint64_t now_ns = coarse_now_ns();
  if (limit.limit_bytes() != 0 && limit.is_due(now_ns) && !settings().idle_ns) keep_under_limit();
  if (!other.is_attached()) return;
  if (!other.is_due(now_ns)) return purge_other_later();
  other.purge_if_due(other_keeps_while_working());
}

void before_tick() {
  look_at_ucx();
  keep_under_limit();
  other.purge_if_due(other_keeps_while_working());
}

bool settle() { return other.purge_when_idle(other_keeps(kOtherKeepsAtLeastBytes)); }

size_t purge() {
  if (!other.is_attached() || !enabled()) return 0;
  return other.purge_on_request(other_keeps(0)).value_or(0);
}

void measure() {
  if (!enabled()) return;
  look_at_limit();
  other.measure();
}

void describe(epochalloc_stats& stats) {
  stats.limit_bytes = limit.limit_bytes();
  const OtherLedger ledger = other.ledger();
  stats.other_malloc_live_bytes = ledger.live_bytes;
  stats.other_malloc_cached_bytes = ledger.cached_bytes;
}

void before_fork() { other.lock_for_fork(); }

void after_fork(bool in_child) {
  other.unlock_after_fork(in_child);
  if (!in_child) return;
  // A thread that held this is gone. At worst it left a look unfinished, and the next mends that.
  looking.unlock();
  ucx.after_fork_in_child();
}

}  // namespace epochalloc::process::host
