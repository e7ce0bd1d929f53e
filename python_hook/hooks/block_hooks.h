// The hooks for CPython's RAW, MEM and OBJ domains.
#pragma once

#include "python_hook/hooks/cpython.h"

namespace epochalloc::python {

// Replaces the domain's allocator, which must be plain. Blocks that it gave out go back to it.
void set_block_hooks(const CPython& python, PyDomain domain);

// True if the hooks are the domain's outermost allocator.
bool has_block_hooks(const CPython& python, PyDomain domain);

}  // namespace epochalloc::python
