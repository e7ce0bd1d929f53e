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
// Writes the path from a root to `last` into zeroed memory, as the program would spell it. A long
// one loses its middle.
void write_path(const Findings& findings, GroupId last, std::span<char> out);

}  // namespace epochalloc::holders
