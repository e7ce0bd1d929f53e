#pragma once

#include "python_hook/holders/groups.h"
#include "python_hook/holders/native_memory.h"

namespace epochalloc::holders {

struct Findings {
  Forest& forest;
  NativeMemory& native;
  Groups& groups;
};

std::string type_text(Address type);
// Writes the path from a root to `last`, as source code would spell it, into the zeroed `out`. The
// middle of a path that is too long is replaced by an ellipsis.
void write_path(const Findings& findings, GroupId last, std::span<char> out);

}  // namespace epochalloc::holders
