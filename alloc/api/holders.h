// When the walk for holders runs: when the program asks, when its owner asks from outside, or, with
// EPOCHALLOC_HOLDERS=auto, when it is found leaking or near its limit.
#pragma once

#include "alloc/profile/walk.h"

#pragma GCC visibility push(hidden)
namespace epochalloc::process::holders {

// An interpreter's hook calls one of these, once.
void offer(const profile::Walker& walker);
void refuse(profile::WalkObstacle obstacle);

// Whether someone could ask from outside, so that the background thread has to stay and poll.
bool wants_listener();
// For the background thread. A walk that is due gets a thread of its own, as the pause may be long
// in coming.
void poll();
void forget_in_child();

}  // namespace epochalloc::process::holders
#pragma GCC visibility pop
