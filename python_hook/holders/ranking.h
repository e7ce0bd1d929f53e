#pragma once

#include "python_hook/holders/path_text.h"

namespace epochalloc::holders {

// Divides the survivors among holders, and lists the likeliest. A holder is a path up to the
// container where it branches into many objects. Its text continues along the largest branch.
void list_holders(const Findings& findings, const records::Snapshot& snapshot, bool is_leaking,
                  records::Walk& walk);

}  // namespace epochalloc::holders
