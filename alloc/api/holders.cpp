#include "alloc/api/holders.h"

#include <sys/prctl.h>

#include "alloc/api/background.h"
#include "alloc/api/host.h"
#include "alloc/api/observer.h"
#include "alloc/api/private_api.h"
#include "alloc/api/scratch.h"
#include "alloc/base/keep_errno.h"
#include "alloc/profile/verdict.h"

namespace epochalloc::process::holders {
namespace {

using namespace profile;

constexpr size_t kMostWalkBytes = 512 * kMiB;
constexpr size_t kLeastWalkBytes = 4 * kMiB;
// A smaller heap is not worth a thread that never ends.
constexpr size_t kPagesToListen = pages_for(8 * kMiB);

// Walks that nobody asked for take at most a hundredth of the time, and need this much growth.
constexpr uint64_t kWaitPerPause = 100;
constexpr uint64_t kGrowthDivisor = 4;
constexpr uint64_t kJudgingPeriodNs = kSecondNs;

constinit std::atomic<const Walker*> walker{nullptr};
constinit std::atomic<bool> has_thread{false};

// Of the latest walk. They only pace the next, so they may be out of step with each other.
constinit Relaxed<uint64_t> walked_live_bytes;
constinit Relaxed<uint64_t> walked_until_ns;
constinit Relaxed<bool> walked_near_limit;
constinit Relaxed<uint64_t> next_judging_ns;

struct Work {
  Snapshot snapshot;
  Address blocks[kMostSamples];
  Survivor survivors[kMostSamples];
  Walk walk;
  bool is_leaking;
};

uint64_t live_bytes() { return heap.pages().used_pages() * kPageBytes; }

bool is_near_limit() { return host::headroom_bytes() <= own_stats().limit_bytes / 8; }

// Headroom ends at 85% of the limit, so a part of the rest can be spared too. It may have been
// measured before the latest growth, unlike the process's own size.
size_t affordable_bytes(const Snapshot& snapshot) {
  const size_t limit_bytes = own_stats().limit_bytes;
  if (limit_bytes == 0) return kMostWalkBytes;
  const auto used_bytes = static_cast<size_t>(snapshot.history().back().kernel_bytes);
  const size_t spare_bytes =
      std::min(host::headroom_bytes() + limit_bytes / 16, minus_or_zero(limit_bytes, used_bytes));
  return std::clamp(spare_bytes / 2, kLeastWalkBytes, kMostWalkBytes);
}

void walk_in_pause(void* context) {
  Work& work = *static_cast<Work*>(context);
  const uint64_t start_ns = os.now_ns();
  copy_samples(work.snapshot, work.blocks);
  const std::span survivors(work.survivors, work.snapshot.sample_count);
  weigh_survivors(work.snapshot, survivors);
  for (size_t index = 0; index < survivors.size(); ++index) {
    survivors[index].block = work.blocks[index];
  }
  std::ranges::sort(survivors, {}, &Survivor::block);
  walker.load()->walk(
      {survivors, settings().holders_pause_ns, affordable_bytes(work.snapshot), work.is_leaking},
      work.walk);
  work.walk.time_ns = os.now_ns();
  work.walk.pause_ns = work.walk.time_ns - start_ns;
  keep_walk(work.walk);
  walked_live_bytes.set(live_bytes());
  // A pause far over its bound is one in which the process was stopped.
  const uint64_t cost_ns = std::min(work.walk.pause_ns, settings().holders_pause_ns + kSecondNs);
  walked_until_ns.set(work.walk.time_ns + cost_ns * kWaitPerPause);
  walked_near_limit.set(is_near_limit());
}

void walk_and_publish() {
  const Walker* offered = walker.load();
  const Scratch<Work> work;
  if (offered == nullptr) return;
  if (work.get() == nullptr) {
    Walk failed{};
    failed.time_ns = os.now_ns();
    failed.outcome = WalkOutcome::kOutOfMemory;
    return keep_walk(failed);
  }
  if (!take_snapshot(work.get()->snapshot)) return;
  host::measure();
  const epochalloc_verdict verdict = judge(work.get()->snapshot, 0).verdict;
  work.get()->is_leaking =
      verdict == EPOCHALLOC_VERDICT_LEAK || verdict == EPOCHALLOC_VERDICT_FILLING;
  if (offered->while_paused(walk_in_pause, work.get())) take_snapshot(work.get()->snapshot);
}

void* answer(void* /*unused*/) {
  prctl(PR_SET_NAME, "epochalloc-walk", 0, 0, 0);
  walk_and_publish();
  has_thread.store(false);
  return nullptr;
}

bool is_leaking() {
  const Scratch<Snapshot> snapshot;
  return snapshot.get() != nullptr && copy_snapshot(*snapshot.get()) &&
         judge(*snapshot.get(), 0).verdict == EPOCHALLOC_VERDICT_LEAK;
}

bool is_due_unasked() {
  if (settings().holders != HoldersMode::kAuto) return false;
  const bool is_near = is_near_limit();
  if (is_near && !walked_near_limit.get()) return true;
  const uint64_t now_ns = os.now_ns();
  const uint64_t walked_bytes = walked_live_bytes.get();
  if (now_ns < walked_until_ns.get() || now_ns < next_judging_ns.get() ||
      live_bytes() < walked_bytes + walked_bytes / kGrowthDivisor) {
    return false;
  }
  const bool is_due = is_near || is_leaking();
  // Judging that seemed slow may only have been preempted.
  next_judging_ns.set(
      now_ns + std::clamp((os.now_ns() - now_ns) * 1000, kJudgingPeriodNs, 4 * kJudgingPeriodNs));
  return is_due;
}

}  // namespace

void offer(const Walker& offered) {
  walker.store(&offered);
  if (settings().holders == HoldersMode::kOff) return refuse(WalkObstacle::kTurnedOff);
  refuse(settings().idle_ns ? WalkObstacle::kNone : WalkObstacle::kNoThread);
}

void refuse(WalkObstacle obstacle) { keep_walk_obstacle(obstacle); }

bool wants_listener() {
  return walker.load(std::memory_order_relaxed) != nullptr &&
         heap.pages().used_pages() >= kPagesToListen && settings().holders != HoldersMode::kOff &&
         is_published();
}

void poll() {
  if (walker.load() == nullptr || settings().holders == HoldersMode::kOff || has_thread.load() ||
      !(take_question() || is_due_unasked())) {
    return;
  }
  has_thread.store(true);
  if (!background::create_thread(answer)) has_thread.store(false);
}

void forget_in_child() {
  has_thread.store(false);
  walked_live_bytes.set(0);
  walked_near_limit.set(false);
}

}  // namespace epochalloc::process::holders

void epochalloc_private_walk() noexcept {
  const epochalloc::KeepErrno keep;
  epochalloc::process::holders::walk_and_publish();
}
