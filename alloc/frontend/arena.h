#pragma once

#include "alloc/base/lock.h"
#include "alloc/frontend/arena_choice.h"
#include "alloc/frontend/birth_shelves.h"
#include "alloc/frontend/slab_shelves.h"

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
