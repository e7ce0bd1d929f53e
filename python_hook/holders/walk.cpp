#include "python_hook/holders/walk.h"

#include "alloc/api/holders.h"
#include "alloc/api/scratch.h"
#include "python_hook/holders/ranking.h"
#include "python_hook/holders/roots.h"

namespace epochalloc::holders {
namespace {

// The last two stages each have this part of the limits to themselves.
constexpr uint64_t kStageDivisor = 8;

void walk_objects(const profile::WalkRequest& request, profile::Walk& walk) {
  const process::Scratch<Types> types;
  if (types.get() == nullptr) {
    walk.outcome = WalkOutcome::kOutOfMemory;
    return;
  }
  const uint64_t stage_ns = request.longest_ns / kStageDivisor;
  const size_t stage_bytes = request.most_bytes / kStageDivisor;
  Budget budget(request.longest_ns - 2 * stage_ns, request.most_bytes - 2 * stage_bytes);
  Forest forest(budget, *types.get(), request.survivors);
  spread_from_roots(forest);
  Unreached unreached(forest);
  unreached.spread_through_garbage();

  budget.extend(stage_ns, stage_bytes);
  NativeMemory native(forest, unreached);
  native.spread();
  if (budget.outcome() == WalkOutcome::kWhole) {
    unreached.spread_from_kept();
    native.spread();
  }

  budget.extend(stage_ns, stage_bytes);
  const Groups groups(forest);
  walk.outcome = budget.outcome();
  walk.objects = forest.nodes.size();
  list_holders({forest, native, groups}, request.is_leaking, walk);
}

// A thread that waits for the GIL while the interpreter ends is stopped by it, like a daemon
// thread.
bool with_gil(void (*work)(void*), void* context) {
  if (interpreter.is_initialized() == 0) return false;
  const int state = interpreter.take_gil();
  const bool is_running = interpreter.is_initialized() != 0;
  if (is_running) work(context);
  interpreter.release_gil(state);
  return is_running;
}

constexpr profile::Walker kWalker = {with_gil, walk_objects};

}  // namespace

void register_walker(const python::CPython& python) {
  static constinit std::atomic<bool> tried{false};
  if (tried.exchange(true)) return;
  using profile::WalkObstacle;
  if (python.is_free_threaded()) return process::holders::refuse(WalkObstacle::kFreeThreaded);
  if (!find_interpreter(python)) return process::holders::refuse(WalkObstacle::kUnknownBuild);
  Types::prepare();
  process::holders::offer(kWalker);
}

}  // namespace epochalloc::holders
