// The hook for CPython's arena allocator, which serves frame stacks and pymalloc.
//
// The block hooks tell our blocks from pymalloc's by address, so they would mistake an object in an
// arena from our heap for our own block. pymalloc gets our arenas or the block hooks, never both.
#pragma once

#include "python_hook/hooks/cpython.h"

namespace epochalloc::python {

// Replaces the arena allocator, which must be plain. Arenas that it gave out go back to it.
void set_arena_hook(const CPython& python);

// Leaves pymalloc's arenas to the replaced allocator for good. False if it is too late for that.
bool keep_pymalloc_out();

// True once pymalloc has had an arena from the heap.
bool pymalloc_is_in();

}  // namespace epochalloc::python
