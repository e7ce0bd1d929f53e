// The process's figures: the heap's ledger, with what the host, the kernel and the pacer add to it.
#pragma once

#include <epochalloc/epochalloc.h>

#pragma GCC visibility push(hidden)
namespace epochalloc::process {

// It calls no other allocator and measures nothing slow, so it is safe inside malloc.
epochalloc_stats own_stats();
// Updates private and proportional memory, unless that has had its share of the time.
void measure_own_footprint();
void forget_footprint_in_child();

}  // namespace epochalloc::process
#pragma GCC visibility pop
