#pragma once

#include <epochalloc/epochalloc.h>

#pragma GCC visibility push(hidden)
namespace epochalloc::process {

// Fills in the figures of the collections that have been reported.
void describe_collections(epochalloc_stats& stats);

}  // namespace epochalloc::process
#pragma GCC visibility pop
