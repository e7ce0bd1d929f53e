#pragma once

#include "python_hook/holders/groups.h"
#include "python_hook/holders/native_memory.h"

namespace epochalloc::holders {

struct Findings {
  Forest& forest;
  NativeMemory& native;
  const Groups& groups;
};

// The path from a root to `last`, as the program would spell it. A long one loses its middle.
void write_path(const Findings& findings, GroupId last, std::span<char> out);

}  // namespace epochalloc::holders
