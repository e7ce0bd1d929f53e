// Finds what holds the sampled blocks, in one pause with the GIL held. This folder is a part of the
// diagnosis library, so a worker loads it only when it is asked. See docs/diagnosis.md.
//
//   roots           modules and threads, and breadth first from them into a Forest
//   unreached       the collector's other objects: cyclic garbage, or kept by native code
//   native_memory   from objects into the blocks of native code
//   groups          merges the paths to survivors, by the names that edges gives to each step
//   ranking         cuts that tree into holders, which path_text spells
#include <memory>

#include "alloc/diagnosis/findings.h"
#include "alloc/format/library.h"
#include "alloc/os/clocks.h"
#include "python_hook/holders/ranking.h"
#include "python_hook/holders/roots.h"

namespace epochalloc::holders {
namespace {

// The last two stages each have this part of the limits to themselves.
constexpr uint64_t kStageDivisor = 8;

// The list must not be in the heap, where a stale pointer to it would lead to every sampled block.
void list_survivors(const records::WalkRequest& request, Array<Survivor>& survivors) {
  const diagnosis::Process process{request.snapshot};
  const std::vector growth = diagnosis::growth_of_samples(process);
  for (size_t index = 0; index < growth.size(); ++index) {
    const records::Sample& sample = request.snapshot.samples[index];
    if (sample.born_ns < request.since_ns) continue;
    const bool is_inherited = sample.born_ns < request.snapshot.copying.forked_ns;
    survivors.push({request.blocks[index],
                    std::max<size_t>(sample.size, 1),
                    {sample.weight_bytes, growth[index], is_inherited ? sample.weight_bytes : 0},
                    sample.stack});
  }
  std::ranges::sort(survivors.items(), {}, &Survivor::block);
}

[[gnu::noinline]] void walk_objects(records::WalkRequest& request) try {
  const bool is_leaking =
      std::ranges::any_of(diagnosis::examine({request.snapshot}), &diagnosis::Finding::is_growth);
  request.copy_samples(request);
  const auto types = std::make_unique<Types>();
  const uint64_t stage_ns = request.longest_ns / kStageDivisor;
  const size_t stage_bytes = request.most_bytes / kStageDivisor;
  Budget budget(request.longest_ns - 2 * stage_ns, request.most_bytes - 2 * stage_bytes);
  Array<Survivor> survivors(budget);
  list_survivors(request, survivors);
  Forest forest(budget, *types, survivors.items());
  spread_from_roots(forest);
  Unreached unreached(forest);
  spread_from_value_stacks(forest, unreached);
  unreached.spread_through_garbage();

  budget.extend(stage_ns, stage_bytes);
  NativeMemory native(forest, unreached, request.snapshot.serves_malloc != 0);
  native.spread();
  if (budget.outcome() == WalkOutcome::kWhole) {
    unreached.spread_from_kept();
    native.spread();
  }

  budget.extend(stage_ns, stage_bytes);
  Groups groups(forest);
  request.walk.outcome = budget.outcome();
  request.walk.objects = forest.nodes.size();
  list_holders({forest, native, groups}, request.snapshot, is_leaking, request.walk);
} catch (const std::bad_alloc&) {
  request.walk.outcome = WalkOutcome::kOutOfMemory;
}

}  // namespace
}  // namespace epochalloc::holders

// A thread that waits for the GIL while the interpreter ends is made to exit, like a daemon thread.
// That unwinds this frame with another copy of libgcc, so it must have nothing to clean up.
epochalloc::records::WalkObstacle epochalloc_diagnosis_walk(
    epochalloc::records::WalkRequest& request) {
  using namespace epochalloc;
  using holders::interpreter;
  if (!holders::find_interpreter(request)) return records::WalkObstacle::kUnknownBuild;
  if (interpreter.is_initialized() == 0) return records::WalkObstacle::kNoInterpreter;
  const int state = interpreter.take_gil();
  const uint64_t start_ns = precise_now_ns();
  if (interpreter.is_initialized() != 0) holders::walk_objects(request);
  request.walk.pause_ns = precise_now_ns() - start_ns;
  interpreter.release_gil(state);
  return records::WalkObstacle::kNone;
}
