#include "alloc/process/holders.h"

#include <sys/prctl.h>

#include "alloc/base/block_signals.h"
#include "alloc/base/keep_errno.h"
#include "alloc/os/file_thread.h"
#include "alloc/process/background.h"
#include "alloc/process/host.h"
#include "alloc/process/library.h"
#include "alloc/process/observer.h"
#include "alloc/process/private_api.h"
#include "alloc/process/scratch.h"
#include "alloc/process/stats.h"

namespace epochalloc::process::holders {
namespace {

using namespace records;

constexpr size_t kMostWalkBytes = 512 * kMiB;
constexpr size_t kLeastWalkBytes = 4 * kMiB;
// A smaller heap is not worth a thread that never ends.
constexpr size_t kPagesToListen = pages_for(8 * kMiB);

// Walks that nobody asked for take at most a hundredth of the time, and need this much growth.
constexpr uint64_t kWaitPerPause = 100;
constexpr uint64_t kGrowthDivisor = 4;
constexpr uint64_t kJudgingPeriodNs = 2 * kSecondNs;

constinit std::atomic<bool (*)(std::string_view)> is_application{nullptr};
constinit std::atomic<bool> has_thread{false};

// Of the latest walk. They only pace the next, so they may be out of step with each other.
constinit Relaxed<uint64_t> walked_live_bytes;
constinit Relaxed<uint64_t> walked_until_ns;
constinit Relaxed<bool> walked_near_limit;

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

void walk_and_publish() {
  if (is_application.load() == nullptr) return;
  const Scratch<WalkRequest> scratch;
  if (scratch.get() == nullptr) return;
  WalkRequest& request = *scratch.get();
  take_snapshot(request.snapshot);
  if (request.snapshot.pid == 0) return;
  host::measure();
  request.copy_samples = [](WalkRequest& asked) {
    const BlockSignals block;
    sampler.copy_samples(asked.snapshot, asked.blocks);
  };
  request.is_application = is_application.load();
  request.since_ns = sampler.focused_since_ns();
  request.map = &tables.map;
  request.longest_ns = settings().holders_pause_ns;
  request.most_bytes = affordable_bytes(request.snapshot);
  const auto walk = EPOCHALLOC_FROM_LIBRARY(epochalloc_diagnosis_walk);
  const WalkObstacle obstacle = walk != nullptr ? walk(request) : WalkObstacle::kNoLibrary;
  request.walk.time_ns = os.now_ns();
  walked_live_bytes.set(live_bytes());
  // A pause far over its bound is one in which the process was stopped.
  const uint64_t cost_ns = std::min(request.walk.pause_ns, request.longest_ns + kSecondNs);
  walked_until_ns.set(request.walk.time_ns + cost_ns * kWaitPerPause);
  walked_near_limit.set(is_near_limit());
  const BlockSignals block;
  obstacle == WalkObstacle::kNone ? sampler.keep_walk(request.walk) : refuse(obstacle);
  take_snapshot(request.snapshot);
}

bool is_leaking() {
  const Scratch<Snapshot> snapshot;
  const auto is_leak = EPOCHALLOC_FROM_LIBRARY(epochalloc_diagnosis_is_leak);
  if (snapshot.get() == nullptr || is_leak == nullptr) return false;
  take_snapshot(*snapshot.get());
  return is_leak(*snapshot.get());
}

template <void (*Job)()>
void* run_apart(void* /*unused*/) {
  prctl(PR_SET_NAME, "epochalloc-walk", 0, 0, 0);
  file_thread::leave_table();
  Job();
  return nullptr;
}

// `Job` gets a thread of its own, because the GIL or the loader's lock may be long in coming.
// Another stays in the program's descriptor table and outlives it, in case the program's threads
// all end meanwhile.
template <void (*Job)()>
void start() {
  has_thread.store(true);
  const auto outlive = [](void* /*unused*/) -> void* {
    prctl(PR_SET_NAME, "epochalloc-wait", 0, 0, 0);
    pthread_t thread{};
    if (background::create_thread(run_apart<Job>, &thread)) pthread_join(thread, nullptr);
    has_thread.store(false);
    return nullptr;
  };
  if (!background::create_thread(outlive)) has_thread.store(false);
}

void walk_if_leaking() {
  if (is_near_limit() || is_leaking()) walk_and_publish();
}

bool is_due_unasked() {
  if (is_near_limit() && !walked_near_limit.get()) return true;
  const uint64_t now_ns = os.now_ns();
  const uint64_t walked_bytes = walked_live_bytes.get();
  if (now_ns < walked_until_ns.get() ||
      live_bytes() < walked_bytes + walked_bytes / kGrowthDivisor) {
    return false;
  }
  walked_until_ns.set(now_ns + kJudgingPeriodNs);
  return true;
}

}  // namespace

void offer(bool (*offered)(std::string_view file)) {
  is_application.store(offered);
  if (settings().holders == HoldersMode::kOff) return refuse(WalkObstacle::kTurnedOff);
  refuse(settings().idle_ns ? WalkObstacle::kNone : WalkObstacle::kNoThread);
}

void refuse(WalkObstacle obstacle) {
  const BlockSignals block;
  sampler.keep_walk_obstacle(obstacle);
}

bool wants_listener() {
  return is_application.load(std::memory_order_relaxed) != nullptr &&
         heap.pages().used_pages() >= kPagesToListen && settings().holders != HoldersMode::kOff &&
         recorder.is_published();
}

void poll() {
  const HoldersMode mode = settings().holders;
  if (is_application.load() == nullptr || mode == HoldersMode::kOff || has_thread.load()) return;
  if (recorder.take_question()) return start<walk_and_publish>();
  if (mode == HoldersMode::kAuto && recorder.is_published() && is_due_unasked()) {
    start<walk_if_leaking>();
  }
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
