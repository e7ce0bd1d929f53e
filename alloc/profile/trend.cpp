#include "alloc/profile/trend.h"

#include <algorithm>

namespace epochalloc::profile {
namespace {

constexpr size_t kLeastPoints = 16;
constexpr uint64_t kLeastEpochs = 24;
constexpr uint64_t kLeastWorkNs = 500 * kMillisecondNs;
// A process that has marked a few epochs will probably mark more, so they are waited for.
constexpr uint64_t kWaitForEpochsNs = 60 * kSecondNs;
constexpr uint64_t kShortestNarrowWindowNs = 300 * kSecondNs;

}  // namespace

std::optional<Window> Window::widest(std::span<const Point> history) {
  if (history.size() < kLeastPoints) return std::nullopt;
  const Point& now = history.back();
  const Window by_epochs(history, &Point::epochs, now.epochs / 4);
  // Epochs measure nothing once the program has stopped ending them, and works on.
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
  const auto rises = [&](double from, double to, int64_t share) {
    return (window.floor(figure, to) - window.floor(figure, from)) * share > trend.growth_bytes;
  };
  // A cache that has just filled has stopped. A buffer that grows in steps may only have paused.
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
  return trend;
}

}  // namespace epochalloc::profile
