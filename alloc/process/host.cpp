#include "alloc/process/host.h"

#include "alloc/base/keep_errno.h"
#include "alloc/compat/other_malloc_watch.h"
#include "alloc/compat/ucx_watch.h"
#include "alloc/os/clocks.h"
#include "alloc/os/limit_watch.h"
#include "alloc/process/background.h"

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

// False if it takes a scan that it may not make.
bool look_at_ucx(bool may_scan) {
  const uint64_t calls = heap.pages().total(&PoolCounters::release_calls);
  if (!ucx.is_due(calls)) return true;
  const std::unique_lock guard(looking, std::try_to_lock);
  if (!guard || !ucx.is_due(calls)) return true;
  if (!ucx.look(calls, os.now_ns(), may_scan)) return false;
  heap.scavenger().set_floor(pages_for(ucx.floor_bytes()));
  return true;
}

size_t used_bytes() { return heap.pages().used_pages() * kPageBytes; }

// False if it was not the time.
bool look_at_limit() {
  if (!limit.is_due(coarse_now_ns())) return false;
  const std::unique_lock guard(looking, std::try_to_lock);
  if (!guard) return false;
  limit.look(os, settings().limit_bytes,
             {used_bytes(), heap.pages().total(&PagePool::releasable_pages) * kPageBytes});
  heap.scavenger().set_ceiling(limit.ceiling_bytes().value_or(SIZE_MAX) / kPageBytes);
  // With no ticks, only an epoch can notice that the rest of the cgroup has grown.
  if (!settings().idle_ns && limit.limit_bytes() != 0) follows_epochs.set(true);
  return true;
}

void keep_under_limit() {
  // A heap that keeps no cache has nothing to give up, so a small program reads no file.
  if (heap.scavenger().is_asleep() && !ucx.is_unbounded()) return;
  if (look_at_limit()) heap.scavenger().release_over_ceiling();
}

// Its purges feed UCX's queue too, in ranges that we can neither choose nor count.
size_t other_keeps(size_t wanted_bytes) {
  const size_t bytes = ucx.is_unbounded() ? SIZE_MAX : wanted_bytes;
  return std::min(bytes, std::max(limit.ceiling_bytes().value_or(bytes), kOtherKeepsAtLeastBytes));
}

size_t other_keeps_while_working() {
  return other_keeps(
      std::max(settings().retain_bytes.value_or(kOtherKeepsBytes), kOtherKeepsAtLeastBytes));
}

// What has to wait is left to the background thread, in case no epoch follows.
void purge_other_later() {
  if (other.is_sizeable() && heap.scavenger().is_asleep() && settings().idle_ns) {
    background::start(nullptr);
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

void after_growth(const void* caller) {
  heap.scavenger().forget_growth();
  if (!look_at_ucx(!background::is_available())) background::request_chores(caller);
  keep_under_limit();
}

void after_epoch() {
  const uint64_t now_ns = coarse_now_ns();
  if (limit.limit_bytes() != 0 && limit.is_due(now_ns) && !settings().idle_ns) keep_under_limit();
  if (!other.is_attached()) return;
  if (!other.is_due(now_ns)) return purge_other_later();
  other.purge_if_due(other_keeps_while_working());
}

void do_chores() { look_at_ucx(true); }

void before_tick() {
  if (look_at_limit()) heap.scavenger().release_over_ceiling();
  other.purge_if_due(other_keeps_while_working());
}

bool settle() { return other.purge_when_idle(other_keeps(kOtherKeepsAtLeastBytes)); }

size_t headroom_bytes() { return limit.ceiling_bytes().value_or(SIZE_MAX); }

size_t least_headroom_bytes() { return limit.least_headroom_bytes(used_bytes()); }

int64_t room_bytes() {
  look_at_limit();
  return limit.room_bytes(used_bytes());
}

size_t limit_bytes() { return limit.limit_bytes(); }

size_t purge() {
  if (!other.is_attached() || !enabled()) return 0;
  return other.purge_on_request(other_keeps(0)).value_or(0);
}

void measure() {
  if (!enabled()) return;
  if (look_at_limit()) heap.scavenger().release_over_ceiling();
  other.measure();
}

void describe(epochalloc_stats& stats) {
  stats.limit_bytes = limit.limit_bytes();
  const OtherLedger ledger = other.ledger();
  stats.other_malloc_live_bytes = ledger.live_bytes;
  stats.other_malloc_cached_bytes = ledger.cached_bytes;
}

void before_fork(bool interrupted) { other.lock_for_fork(!interrupted); }

void after_fork(bool in_child) {
  other.unlock_after_fork(in_child);
  if (!in_child) return;
  // A thread that held this is gone. At worst it left a look unfinished, and the next mends that.
  looking.unlock();
  ucx.after_fork_in_child();
}

}  // namespace epochalloc::process::host
