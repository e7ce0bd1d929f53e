// When the walk for holders runs: when the program asks, when its owner asks from outside, or, with
// EPOCHALLOC_HOLDERS=auto, when it is found leaking or near its limit.
#pragma once

#include "alloc/format/snapshot.h"

#pragma GCC visibility push(hidden)
namespace epochalloc::process::holders {

// An interpreter's hook calls one of these, once. `is_application` judges a source file's path.
void offer(bool (*is_application)(std::string_view file));
void refuse(records::WalkObstacle obstacle);

// Whether someone could ask from outside, so that the background thread has to stay and poll.
bool wants_listener();
// For the background thread. A walk that is due gets a thread of its own, as the pause may be long
// in coming.
void poll();
void forget_in_child();

}  // namespace epochalloc::process::holders
#pragma GCC visibility pop
