#pragma once

#include "python_hook/holders/forest.h"

namespace epochalloc::holders {

// Spreads from modules and threads, the application's before the libraries', so that an object is
// known by the application's name for it if there is one.
void spread_from_roots(Forest& forest);

}  // namespace epochalloc::holders
