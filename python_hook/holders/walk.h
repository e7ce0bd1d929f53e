// Finds what holds the sampled blocks, in one pause with the GIL held. See docs/holders.md.
//
//   roots           modules and threads, and breadth first from them into a Forest
//   unreached       the collector's other objects: cyclic garbage, or kept by native code
//   native_memory   from objects into the blocks of native code
//   groups          merges the paths to survivors, by the names that edges gives to each step
//   ranking         cuts that tree into holders, which path_text spells
#pragma once

#include "python_hook/hooks/cpython.h"

namespace epochalloc::holders {

// Offers the walk to the core, or tells it why this build has none. Idempotent.
void register_walker(const python::CPython& python);

}  // namespace epochalloc::holders
