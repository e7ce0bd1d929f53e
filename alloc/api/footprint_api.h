#pragma once

#include <epochalloc/epochalloc.h>

#pragma GCC visibility push(hidden)
namespace epochalloc::process::footprint {

// Does nothing if measuring has had its share of the time, or another thread is at it.
void measure();
// Fills in what was last measured.
void describe(epochalloc_stats& stats);
void forget_in_child();

}  // namespace epochalloc::process::footprint
#pragma GCC visibility pop
