// Which arena a thread refills from. Pure arithmetic.
#pragma once

#include <algorithm>

#include "alloc/base/layout.h"

namespace epochalloc {

inline constexpr size_t kMostArenas = 32;

// Threads share arena 0, and move on when they contend for its lock. Each arena in use builds up
// its own stock of holes round survivors, and most contention is brief, so they also come back.
class ArenaChoice {
 public:
  // Refills after which a thread that has moved tries arena 0 again.
  static constexpr uint32_t kShortestAbsence = 256;
  static constexpr uint32_t kLongestAbsence = 64 * 1024;

  constexpr size_t arena() const { return arena_; }

  // True if the thread has changed arena. Threads that contend must differ in `step`, or they
  // would move on together.
  constexpr bool note_refill(bool had_to_wait, size_t step) {
    stay_ = std::min(stay_ + 1, kLongestAbsence);
    contention_ = had_to_wait ? contention_ + kWaitWeight
                              : static_cast<uint32_t>(minus_or_zero(contention_, 1));
    if (contention_ >= kContentionToMove) {
      // Being driven out again at once shows that the contention lasts.
      if (arena_ == 0) {
        absence_ = stay_ < kShortestAbsence
                       ? std::clamp(2 * absence_, kShortestAbsence, kLongestAbsence)
                       : kShortestAbsence;
      }
      return move_to((arena_ + step) % kMostArenas);
    }
    return arena_ != 0 && stay_ >= absence_ && move_to(0);
  }

 private:
  // A thread moves on when about one refill in this many has to wait.
  static constexpr uint32_t kWaitWeight = 32;
  static constexpr uint32_t kContentionToMove = 4 * kWaitWeight;

  constexpr bool move_to(size_t arena) {
    arena_ = static_cast<uint32_t>(arena);
    contention_ = stay_ = 0;
    return true;
  }

  uint32_t arena_ = 0;
  uint32_t contention_ = 0;  // a decaying count of waits for the arena's lock
  uint32_t stay_ = 0;        // refills from this arena
  uint32_t absence_ = 0;
};

}  // namespace epochalloc
