#pragma once

#include "alloc/arena/birth_shelves.h"
#include "alloc/arena/slab_shelves.h"
#include "alloc/base/lock.h"
#include "alloc/policy/arena_choice.h"

namespace epochalloc {

// The pages that small blocks share. No thread owns one: whoever frees a batch of blocks applies
// it to their pages, so memory comes back while the thread that allocated it sleeps. Threads use
// one arena, and refill each other's holes, except while they contend for its lock.
struct alignas(kCacheLineBytes) Arena {
  Lock lock;  // guards the shelves, and the free maps of their pages
  BirthShelves births;
  SlabShelves slabs;
};

}  // namespace epochalloc
