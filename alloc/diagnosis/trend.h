// Decides whether a figure in a history keeps rising. It looks only at the figure's floor, which is
// its minimum from some moment until now, so that bursts and messages in flight do not count.
#pragma once

#include <optional>

#include "alloc/format/snapshot.h"

namespace epochalloc::diagnosis {

using namespace records;
using Figure = int64_t Point::*;

// The latest part of a history, measured in epochs if there are enough, and otherwise in time.
class Window {
 public:
  // The last three quarters of the history, skipping warm-up. None if the history is too short.
  static std::optional<Window> widest(std::span<const Point> history);
  // The later half of this window. None if that is so short that one burst could fill it.
  std::optional<Window> narrower() const;

  bool counts_epochs() const { return axis_ == &Point::epochs; }
  // The first point that is at least `fraction` of the way through.
  const Point& at(double fraction) const;
  int64_t floor(Figure figure, double fraction) const;
  // The same, but between two readings it lies on the line that joins them. Readings are skipped
  // while the recorder is busy, and such a gap must not look like a pause in growth.
  double interpolated_floor(Figure figure, double fraction) const;
  // The rise of the floor, for each epoch or nanosecond.
  double rate(Figure figure, double from, double to) const;
  // The median over the points from the window's start up to `fraction`.
  int64_t typical(Figure figure, double fraction) const;
  // The most live memory that was seen before the window.
  int64_t earlier_peak_bytes() const;
  std::span<const Point> points() const { return {&at(0), &history_.back() + 1}; }

 private:
  Window(std::span<const Point> history, uint64_t Point::*axis, uint64_t start)
      : history_(history), axis_(axis), start_(start) {}

  std::span<const Point> history_;
  uint64_t Point::*axis_;
  uint64_t start_;
};

// Growth is measured up to this fraction of a window. The remainder shows if the memory stayed.
inline constexpr double kSettled = 0.8;

struct Trend {
  int64_t growth_bytes = 0;
  uint64_t epochs = 0;
  uint64_t duration_ns = 0;
  bool persistent = false;  // it rose in every part of the window, the last included
  bool steep = false;       // it rose evenly, and by at least a quarter of its first value
  bool slowing = false;  // each third rose more slowly, the last at most half as fast as the first
};

Trend trend_of(const Window& window, Figure figure);

// One tooth of a sawtooth: live memory climbed over many readings, and then mostly fell at once.
struct Tooth {
  int64_t low_bytes;
  Trend climb;
};

// The tallest tooth in the window, if there is one.
std::optional<Tooth> find_tooth(const Window& window);

}  // namespace epochalloc::diagnosis
