#include "alloc/sampling/history.h"

#include <algorithm>

namespace epochalloc::records {
namespace {

// How coarse a point from `first` to `next` would be for its age. Keeping this level spaces points
// evenly in the square root of their age.
double coarseness(const Point& first, const Point& next, const Point& now, uint64_t Point::*axis) {
  const auto span = static_cast<double>(next.*axis - first.*axis);
  const auto age = static_cast<double>(now.*axis - first.*axis);
  return span * span / ((age + 1) * (static_cast<double>(now.*axis) + 1));
}

void merge_two(Snapshot& snapshot) {
  Point* const points = snapshot.points;
  const Point& now = snapshot.history().back();
  size_t best = 0;
  double least = 2;
  for (size_t index = 0; index + 2 < snapshot.point_count; ++index) {
    const double cost = std::max(coarseness(points[index], points[index + 2], now, &Point::work_ns),
                                 coarseness(points[index], points[index + 2], now, &Point::epochs));
    if (cost >= least) continue;
    least = cost;
    best = index;
  }
  for (const auto low : {&Point::low_live_bytes, &Point::low_cached_bytes,
                         &Point::low_fragmented_bytes, &Point::low_outside_bytes}) {
    points[best].*low = std::min(points[best].*low, points[best + 1].*low);
  }
  std::copy(points + best + 2, points + snapshot.point_count, points + best + 1);
  --snapshot.point_count;
}

}  // namespace

void add_point(Snapshot& snapshot, Point reading) {
  reading.low_live_bytes = reading.live_bytes;
  reading.low_cached_bytes = reading.cached_bytes;
  reading.low_fragmented_bytes = reading.fragmented_bytes;
  reading.low_outside_bytes = reading.kernel_bytes - reading.live_bytes - reading.cached_bytes -
                              reading.fragmented_bytes - reading.metadata_bytes;
  if (snapshot.point_count == kMostPoints) merge_two(snapshot);
  snapshot.points[snapshot.point_count++] = reading;
}

void add_mark(Snapshot& snapshot, uint64_t now_ns) {
  uint64_t* oldest = std::ranges::min_element(snapshot.mark_ns);
  *oldest = now_ns;
  const ptrdiff_t mark = oldest - snapshot.mark_ns;
  snapshot.marked_counts[mark] = snapshot.counts;
  for (LabelRow& row : snapshot.labels) {
    if (row.marked_messages[mark] != row.messages) row.marked_messages[mark] = row.messages;
  }
  for (Stack& stack : snapshot.stacks) {
    // Reading first leaves the pages of unused stacks untouched.
    if (stack.marked_kib[mark] != 0) stack.marked_kib[mark] = 0;
  }
  for (const Sample& sample : snapshot.live_samples()) {
    snapshot.stacks[sample.stack].marked_kib[mark] +=
        static_cast<uint32_t>(sample.weight_bytes / kKiB);
  }
}

}  // namespace epochalloc::records
