#pragma once

#include "python_hook/hooks/cpython.h"

namespace epochalloc::python {

// Has sampled allocations record Python's frames, if this build's layout is known. Idempotent.
void register_frame_reader(const CPython& python);

}  // namespace epochalloc::python
