#pragma once

#include "python_hook/holders/unreached.h"

namespace epochalloc::holders {

// Searches from modules and threads. The application's come before the libraries', so that an
// object gets the application's name for it if there is one.
void spread_from_roots(Forest& forest);
// Searches from objects that only a frame's value stack holds, such as a for loop's iterator.
void spread_from_value_stacks(Forest& forest, const Unreached& unreached);

}  // namespace epochalloc::holders
