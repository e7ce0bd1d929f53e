// Reads the statistics of, and purges, the allocator that serves malloc when epochalloc does not.
#pragma once

#include <cstddef>

namespace epochalloc {

// What an allocator counts as free, besides resident pages.
enum class FreeIncludes { kNothingElse, kUntouchedPages, kReleasedPages };

struct OtherFigures {
  size_t live_bytes = 0;
  size_t free_bytes = 0;
  FreeIncludes free_includes = FreeIncludes::kNothingElse;
};

// For one thread at a time, and never from inside an allocator.
class OtherMalloc {
 public:
  virtual OtherFigures figures() = 0;
  virtual void purge() = 0;
};

// Null unless malloc is glibc's, jemalloc's, mimalloc's or gperftools' tcmalloc's. It takes the
// loader's lock.
OtherMalloc* find_other_malloc();

}  // namespace epochalloc
