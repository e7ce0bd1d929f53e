// Fits the process's heap to what surrounds it: a memory limit, UCX, and another malloc.
#pragma once

#include <epochalloc/epochalloc.h>

#include "alloc/process/runtime.h"

#pragma GCC visibility push(hidden)
namespace epochalloc::process::host {

// From malloc and realloc, once the heap has grown: only growth brings a limit nearer, or releases
// round again.
void after_growth(const void* caller);

// Whether there is anything for after_epoch() to do. It guards nothing: a stale read costs one
// look.
extern constinit Relaxed<bool> follows_epochs;
void after_epoch();

// These are for the background thread. After the last returns false it has to stay a while longer.
void do_chores();
void before_tick();
bool settle();

// How far the heap could grow, as last measured, before the limit is near. SIZE_MAX with no limit.
size_t headroom_bytes();
// The same, less what the heap has taken since, touched or not.
size_t least_headroom_bytes();
// What the process may add before it is killed, with a twentieth of the limit to spare. It measures
// use again if that is due. INT64_MAX with no limit.
int64_t room_bytes();
size_t limit_bytes();

// Purges the other malloc, and returns the bytes released.
size_t purge();
// Brings the limit and the other malloc's figures up to date. Not from inside an allocator.
void measure();
// Fills them in, as last measured. Safe anywhere.
void describe(epochalloc_stats& stats);

void before_fork(bool interrupted);
void after_fork(bool in_child);

}  // namespace epochalloc::process::host
#pragma GCC visibility pop
