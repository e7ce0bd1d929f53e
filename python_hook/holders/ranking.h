#pragma once

#include "python_hook/holders/path_text.h"

namespace epochalloc::holders {

// Divides the survivors among holders, and lists the likeliest. A holder is a path up to where it
// fans out, which is at the container that grows; its text goes on along the heaviest branch.
void list_holders(const Findings& findings, const records::Snapshot& snapshot, bool is_leaking,
                  records::Walk& walk);

}  // namespace epochalloc::holders
