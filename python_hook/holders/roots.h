#pragma once

#include "python_hook/holders/unreached.h"

namespace epochalloc::holders {

// Spreads from modules and threads, the application's before the libraries', so that an object is
// known by the application's name for it if there is one.
void spread_from_roots(Forest& forest);
// Spreads from what only a running loop or call holds, such as the iterator of a for statement.
void spread_from_value_stacks(Forest& forest, const Unreached& unreached);

}  // namespace epochalloc::holders
