// Decides whether a hook is safe, and sets it.
#pragma once

#include <epochalloc/python.h>

#include "python_hook/hooks/cpython.h"

namespace epochalloc::python {

// Sets the hook, unless it is in place or that would be unsafe.
void install(const CPython& python, epochalloc_python_hook hook);

}  // namespace epochalloc::python
