#include "alloc/diagnosis/trend.h"

#include <algorithm>

namespace epochalloc::diagnosis {
namespace {

constexpr size_t kLeastPoints = 16;
constexpr uint64_t kLeastEpochs = 24;
constexpr uint64_t kLeastWorkNs = 500 * kMillisecondNs;
// A process that has ended a few epochs will probably end more, so wait this long for enough.
constexpr uint64_t kWaitForEpochsNs = 60 * kSecondNs;
constexpr uint64_t kShortestNarrowWindowNs = 300 * kSecondNs;
constexpr double kSlowingEnd = 0.9;
constexpr ptrdiff_t kFewestToothPoints = 12;
constexpr ptrdiff_t kLongestDip = 2;
constexpr uint64_t kFewestToothEpochs = 32;
constexpr uint64_t kShortestToothNs = 2 * kSecondNs;

}  // namespace

std::optional<Window> Window::widest(std::span<const Point> history) {
  if (history.size() < kLeastPoints) return std::nullopt;
  const Point& now = history.back();
  const Window by_epochs(history, &Point::epochs, now.epochs / 4);
  // Epochs are a useless axis if the program has stopped ending them but is still working.
  const uint64_t work_since_ns = now.work_ns - by_epochs.at(1).work_ns;
  if (now.epochs >= kLeastEpochs && work_since_ns < std::max(now.work_ns / 2, kWaitForEpochsNs)) {
    return by_epochs;
  }
  if (now.work_ns < (now.epochs != 0 ? kWaitForEpochsNs : kLeastWorkNs)) return std::nullopt;
  return Window(history, &Point::work_ns, now.work_ns / 4);
}

std::optional<Window> Window::narrower() const {
  const Window half(history_, axis_, start_ + (history_.back().*axis_ - start_) / 2);
  const Point& first = half.at(0);
  if (half.start_ == start_ || at(1).time_ns - first.time_ns < kShortestNarrowWindowNs ||
      static_cast<size_t>(&history_.back() - &first) < kLeastPoints) {
    return std::nullopt;
  }
  return half;
}

const Point& Window::at(double fraction) const {
  const auto length = static_cast<double>(history_.back().*axis_ - start_);
  for (const Point& point : history_) {
    if (point.*axis_ >= start_ && static_cast<double>(point.*axis_ - start_) >= fraction * length) {
      return point;
    }
  }
  return history_.back();
}

int64_t Window::floor(Figure figure, double fraction) const {
  const std::span rest(&at(fraction), &history_.back() + 1);
  return std::ranges::min(rest, {}, figure).*figure;
}

double Window::interpolated_floor(Figure figure, double fraction) const {
  const Point& next = at(fraction);
  const int64_t high = floor(figure, fraction);
  if (&next == history_.data()) return static_cast<double>(high);
  const Point& previous = *(&next - 1);
  const int64_t low = std::min(previous.*figure, high);
  const double place = fraction * static_cast<double>(history_.back().*axis_ - start_);
  const double ahead = static_cast<double>(next.*axis_ - start_) - place;
  const double share = ahead / std::max(static_cast<double>(next.*axis_ - previous.*axis_), 1.0);
  return static_cast<double>(high) - share * static_cast<double>(high - low);
}

double Window::rate(Figure figure, double from, double to) const {
  const auto length = static_cast<double>(at(to).*axis_ - at(from).*axis_);
  return static_cast<double>(floor(figure, to) - floor(figure, from)) / std::max(length, 1.0);
}

int64_t Window::typical(Figure figure, double fraction) const {
  int64_t values[kMostPoints];
  size_t count = 0;
  for (const Point* point = &at(0); point <= &at(fraction); ++point) {
    values[count++] = point->*figure;
  }
  std::nth_element(values, values + count / 2, values + count);
  return values[count / 2];
}

int64_t Window::earlier_peak_bytes() const {
  const std::span before(history_.data(), &at(0) + 1);
  return std::ranges::max(before, {}, &Point::live_bytes).live_bytes;
}

Trend trend_of(const Window& window, Figure figure) {
  constexpr int kSteps = 4;
  const Point& first = window.at(0);
  const Point& settled = window.at(kSettled);
  Trend trend{window.floor(figure, kSettled) - window.floor(figure, 0),
              settled.epochs - first.epochs, settled.time_ns - first.time_ns};
  const auto rises = [&](double from, double to, double share) {
    const double rise =
        window.interpolated_floor(figure, to) - window.interpolated_floor(figure, from);
    return rise * share > static_cast<double>(trend.growth_bytes);
  };
  // Require recent growth: a cache that has filled stops, but a stepwise buffer may only pause.
  const bool goes_on =
      rises(kSettled, (kSettled + 1) / 2, 16 * kSteps) || rises(kSettled, 1, 2 * kSteps);
  const bool is_noise = window.floor(figure, kSettled) <= window.typical(figure, kSettled / kSteps);
  trend.persistent = goes_on && !is_noise;
  trend.steep = 4 * trend.growth_bytes >= window.floor(figure, 0);
  for (int step = 0; step < kSteps; ++step) {
    const double from = kSettled * step / kSteps;
    const double to = kSettled * (step + 1) / kSteps;
    trend.persistent &= rises(from, to, 4 * kSteps);
    trend.steep &= rises(from, to, 2 * kSteps);
  }
  double last_rate = 0;
  double first_rate = 0;
  trend.slowing = true;
  for (int third = 0; third < 3; ++third) {
    const double rate = window.rate(figure, third * kSlowingEnd / 3, (third + 1) * kSlowingEnd / 3);
    if (third == 0) first_rate = rate;
    if (third != 0) trend.slowing &= rate < 0.85 * last_rate;
    last_rate = rate;
  }
  trend.slowing &= 2 * last_rate <= first_rate;
  return trend;
}

std::optional<Tooth> find_tooth(const Window& window) {
  const std::span points = window.points();
  std::optional<Tooth> tallest;
  for (const Point* high = points.data(); high < &points.back(); ++high) {
    // A reading may include a message in progress, so a climb may dip for a few readings.
    const Point* low = high;
    for (const Point* earlier = high; earlier > points.data() && low - earlier <= kLongestDip;) {
      if ((--earlier)->low_live_bytes < low->low_live_bytes) low = earlier;
    }
    const int64_t height = high->low_live_bytes - low->low_live_bytes;
    const Trend climb{height, high->epochs - low->epochs, high->time_ns - low->time_ns};
    const bool is_long = high - low >= kFewestToothPoints &&
                         (window.counts_epochs() ? climb.epochs >= kFewestToothEpochs
                                                 : climb.duration_ns >= kShortestToothNs);
    if (!is_long || (tallest && height <= tallest->climb.growth_bytes)) continue;
    // Require readings halfway up the climb, which the jump from one large message does not have.
    const auto is_halfway = [&](const Point& point) {
      const int64_t rise = point.low_live_bytes - low->low_live_bytes;
      return 4 * rise > height && 4 * rise < 3 * height;
    };
    const bool falls = 2 * (high[1].low_live_bytes - low->low_live_bytes) < height &&
                       4 * (high[1].epochs - high->epochs) <= climb.epochs;
    // Reject noise, which can also climb but falls about as often as it rises on the way.
    int64_t dips = 0;
    for (const Point* point = low; point < high; ++point) {
      dips += std::max<int64_t>(point[0].low_live_bytes - point[1].low_live_bytes, 0);
    }
    const auto is_rise = [](const Point& point) {
      return (&point)[1].low_live_bytes > point.low_live_bytes;
    };
    const bool is_even = high - low >= 2 * kFewestToothPoints
                             ? 3 * std::count_if(low, high, is_rise) >= 2 * (high - low)
                             : 32 * dips <= height;
    if (falls && is_even && 4 * std::count_if(low, high, is_halfway) >= high - low) {
      tallest = {low->low_live_bytes, climb};
    }
  }
  return tallest;
}

}  // namespace epochalloc::diagnosis
