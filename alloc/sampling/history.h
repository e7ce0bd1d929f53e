// A process's whole life in a fixed number of points: the older, the coarser.
#pragma once

#include "alloc/format/snapshot.h"

namespace epochalloc::records {

// Appends a reading, and works out its lows. It stays unmerged until the next.
void add_point(Snapshot& snapshot, Point reading);

// Records what each stack holds now, in place of the oldest mark.
void add_mark(Snapshot& snapshot, uint64_t now_ns);

}  // namespace epochalloc::records
