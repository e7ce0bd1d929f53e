// Keeps an extra collection from refilling CPython's free lists of tuples, lists and dicts.
//
// CPython starts a collection after a number of allocations, and does not count those that a free
// list serves. Garbage that reached the free lists early would therefore postpone its collections.
// All of these need the GIL. mark() and restore() allocate, so they must run during a collection,
// when no other can start.
#pragma once

#include <cstddef>

namespace epochalloc::pacer::free_lists {

// Notes the top of each free list. `allocations` is the count of CPython's youngest generation,
// which this and restore() may change.
void mark(const int& allocations);
// Takes out what has been put on the free lists since mark(), and withholds or frees it. Returns
// the number of objects, which is too low if a finaliser used a marked top and freed it again.
size_t restore(const int& allocations, bool withholds);
// Puts the withheld objects on the free lists, as CPython's own young collection would have.
void refill();
// Frees the withheld objects, as a full collection does with the free lists.
void discard();

}  // namespace epochalloc::pacer::free_lists
