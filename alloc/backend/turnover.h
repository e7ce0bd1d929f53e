#pragma once

#include <algorithm>

#include "alloc/base/layout.h"

namespace epochalloc {

// Tells memory that goes round and round between a pool and the kernel from a burst that has come
// back once. Pure arithmetic, in pages.
class Turnover {
 public:
  void released(size_t pages) {
    owed_ += pages;
    release_streak_ += pages;
    largest_streak_ = std::max(largest_streak_, release_streak_);
  }

  // Returns how many of them stand in for released ones.
  size_t faulted(size_t pages) {
    const size_t refaulted = std::min(pages, owed_);
    owed_ -= refaulted;
    recent_refaults_ += refaulted;
    release_streak_ = minus_or_zero(release_streak_, pages);
    return refaulted;
  }

  // About once a second.
  void age() {
    release_streak_ /= 2;
    largest_streak_ /= 2;
    recent_refaults_ /= 2;
  }

  bool is_cycling() const { return recent_refaults_ > 2 * std::max(largest_streak_, kChunkPages); }

 private:
  size_t owed_ = 0;
  size_t release_streak_ = 0;
  size_t largest_streak_ = 0;
  size_t recent_refaults_ = 0;
};

}  // namespace epochalloc
