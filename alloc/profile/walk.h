// Between the core, which has the samples, and an interpreter's hook, which can find their holders.
#pragma once

#include "alloc/profile/snapshot.h"

namespace epochalloc::profile {

inline constexpr const char* kHeldByNativeCode = "held by native code";

// A sample, with where it is.
struct Survivor {
  Address block;
  size_t size;
  uint64_t live_bytes;
  uint64_t growth_bytes;
  StackId stack;
  StackId site;  // one stack that stands for all those of its site
};

struct WalkRequest {
  std::span<const Survivor> survivors;  // in order of address
  uint64_t longest_ns;
  size_t most_bytes;
  bool is_leaking;
};

struct Walker {
  // Calls `work` while no object can change. False if the interpreter is not running.
  bool (*while_paused)(void (*work)(void* context), void* context);
  // For `work` to call. It fills in the holders, the outcome and the count of objects.
  void (*walk)(const WalkRequest& request, Walk& walk);
};

// Fills in one survivor for each sample, in the same order, but for its block.
void weigh_survivors(const Snapshot& snapshot, std::span<Survivor> survivors);

}  // namespace epochalloc::profile
