// When to add a collection, and of which generation. Pure arithmetic, in bytes and nanoseconds.
//
// A generation's *stake* is how far live memory has risen from its low point since the pacer last
// collected it. It is due when the stake reaches its *step*, which shrinks if collections free most
// of the stake and grows if they free little. The *credit* is the time budget for collections.
#pragma once

#include <algorithm>
#include <array>
#include <optional>

#include "alloc/base/layout.h"

namespace epochalloc::pacer {

inline constexpr size_t kGenerations = 3;
inline constexpr size_t kOldest = kGenerations - 1;

struct Reading {
  uint64_t live_bytes = 0;
  uint64_t small_bytes = 0;  // in pages of small blocks, which is where tracked objects are
  uint64_t headroom_bytes = UINT64_MAX;
  uint64_t now_ns = 0;
};

// The occasions for a collection. Each has stakes and steps of its own, because what is still in
// use on one occasion may be garbage on another.
enum class Occasion : uint8_t {
  kMessageEnd,
  kGrowth,   // live memory grew, at any point in the program
  kGarbage,  // a collection found garbage, so a large structure may have been dropped too
};
inline constexpr size_t kOccasionCount = 3;

struct Collection {
  size_t generation = 0;
  std::optional<Occasion> occasion;  // none if the program or the interpreter started it
  Reading before = {};
  Reading after = {};
  uint64_t nanoseconds = 0;

  uint64_t freed_bytes() const { return minus_or_zero(before.live_bytes, after.live_bytes); }
};

class PacingRule {
 public:
  // The time budget is 1%. A collection that frees much is charged only a tenth of its time.
  static constexpr double kShare = 0.01;
  static constexpr double kDiscount = 0.1;

  constexpr PacingRule() = default;
  explicit PacingRule(Reading now) : earned_until_ns_(now.now_ns) {
    for (size_t index = 0; index < kOccasionCount; ++index) {
      reset(static_cast<Occasion>(index), now.live_bytes);
    }
  }

  // Like restart(), but also sets the steps back to their minimum.
  void reset(Occasion occasion, uint64_t live_bytes) {
    for (size_t index = 0; index < kGenerations; ++index) {
      steps_of(occasion)[index] = {kShortestSteps[index], live_bytes};
    }
  }
  // Makes the current live bytes the baseline, so that the occasion's stakes are zero.
  void restart(Occasion occasion, uint64_t live_bytes) {
    for (Step& step : steps_of(occasion)) step = {step.bytes, live_bytes};
  }
  // Lowers every baseline that is above `live_bytes`.
  void observe(uint64_t live_bytes) {
    for (Steps& steps : steps_) {
      for (Step& step : steps) {
        step.floor_bytes = std::min(step.floor_bytes, live_bytes);
        if (live_bytes - step.floor_bytes < step.bytes / 2) step.due_since_ns = 0;
      }
    }
  }

  // The youngest of the first `generations` that is due and fits the time budget. The youngest
  // comes first because what it frees may make collecting the older ones unnecessary.
  std::optional<size_t> choose(Occasion occasion, Reading now, size_t generations) {
    observe(now.live_bytes);
    const double earned_ns = kShare * static_cast<double>(now.now_ns - earned_until_ns_);
    credit_ns_ = std::min(credit_ns_ + earned_ns, kSavingsNs + full_cost_ns(now));
    earned_until_ns_ = now.now_ns;
    for (const Occasion each : {Occasion::kGrowth, Occasion::kGarbage}) {
      uint64_t& since_ns = steps_of(each)[kOldest].due_since_ns;
      since_ns = !is_due(each, kOldest, now) ? 0 : since_ns != 0 ? since_ns : now.now_ns;
    }
    const size_t youngest = occasion == Occasion::kGarbage ? kOldest : 0;
    for (size_t index = youngest; index < generations; ++index) {
      if (is_due(occasion, index, now) &&
          (index == kOldest ? may_collect_all(occasion, now)
                            : may_collect_young(index, stake(occasion, index, now)))) {
        return index;
      }
    }
    return std::nullopt;
  }

  // The growth at which the alarm should fire, and the time from which the budget lets it collect.
  uint64_t alarm_step_bytes(Reading now) { return step_bytes(Occasion::kGrowth, 0, now); }
  uint64_t alarm_from_ns(Reading now) {
    if (may_collect_young(0, alarm_step_bytes(now))) return 0;
    return earned_until_ns_ + static_cast<uint64_t>(-credit_ns_ / kShare);
  }

  void add(const Collection& done) {
    const uint64_t freed = done.freed_bytes();
    if (done.generation == kOldest) {
      const double ns_per_byte = static_cast<double>(done.nanoseconds) /
                                 static_cast<double>(std::max(done.before.small_bytes, kMiB));
      // A collection that frees much is unusually slow, so it may only lower the estimate.
      const bool is_typical = 8 * freed < done.before.small_bytes;
      full_ns_per_byte_ = is_typical ? ns_per_byte : std::min(ns_per_byte, full_ns_per_byte_);
    }
    if (!done.occasion) {
      // A full collection by CPython or the program makes one for growth unnecessary.
      if (done.generation == kOldest) restart(Occasion::kGrowth, done.after.live_bytes);
      return observe(done.after.live_bytes);
    }
    Steps& steps = steps_of(*done.occasion);
    const uint64_t at_stake = stake(*done.occasion, done.generation, done.before);
    const bool is_fruitful = freed != 0 && 8 * freed >= at_stake;
    const bool is_cheap = is_fruitful || is_pressed(done.before);
    credit_ns_ -= static_cast<double>(done.nanoseconds) * (is_cheap ? kDiscount : 1);
    if (done.generation == kOldest) {
      full_yield_of(*done.occasion) = is_fruitful ? Yield::kMuch : Yield::kLittle;
    } else {
      young_cost_ns_[done.generation] = minus_or_zero(done.nanoseconds, freed / kFaultedBytesPerNs);
    }
    adapt(done, at_stake);
    for (size_t index = 0; index <= done.generation; ++index) {
      steps[index] = {steps[index].bytes, done.after.live_bytes};
    }
    observe(done.after.live_bytes);
  }

 private:
  static constexpr std::array<uint64_t, kGenerations> kShortestSteps{8 * kMiB, 8 * kMiB, 32 * kMiB};
  static constexpr std::array<uint64_t, kOldest> kLongestYoungSteps{64 * kMiB, 256 * kMiB};
  static constexpr uint64_t kStepAtLimit = 2 * kMiB;
  // A young collection runs even over the time budget if its stake is at least this many bytes per
  // nanosecond of its cost, because that cost is small next to the time taken to fill the memory.
  static constexpr uint64_t kFreeBytesPerNs = 64;
  // Freed memory is reused, which saves page faults. A nanosecond is credited per this many bytes.
  static constexpr uint64_t kFaultedBytesPerNs = 2;
  static constexpr double kSavingsNs = 10e6;

  struct Step {
    uint64_t bytes = 0;
    uint64_t floor_bytes = 0;
    uint64_t due_since_ns = 0;
  };
  using Steps = std::array<Step, kGenerations>;
  enum class Yield : uint8_t { kUnknown, kLittle, kMuch };

  Steps& steps_of(Occasion occasion) { return steps_[static_cast<size_t>(occasion)]; }
  Yield& full_yield_of(Occasion occasion) { return full_yields_[static_cast<size_t>(occasion)]; }
  double full_cost_ns(Reading now) const {
    return full_ns_per_byte_ * static_cast<double>(now.small_bytes);
  }
  uint64_t usual_step_bytes(Occasion occasion, size_t generation, Reading now) {
    // A full collection's pause grows with the number of objects, so its step grows with them too.
    const uint64_t least_bytes = generation == kOldest ? now.small_bytes / 2 : 0;
    return std::max(steps_of(occasion)[generation].bytes, least_bytes);
  }
  uint64_t step_bytes(Occasion occasion, size_t generation, Reading now) {
    return std::min(usual_step_bytes(occasion, generation, now),
                    std::max(now.headroom_bytes / 4, kStepAtLimit));
  }
  uint64_t stake(Occasion occasion, size_t generation, Reading now) {
    return minus_or_zero(now.live_bytes, steps_of(occasion)[generation].floor_bytes);
  }
  bool is_due(Occasion occasion, size_t generation, Reading now) {
    return stake(occasion, generation, now) >= step_bytes(occasion, generation, now);
  }
  bool is_pressed(Reading now) {
    return now.headroom_bytes / 4 < usual_step_bytes(Occasion::kMessageEnd, kOldest, now);
  }

  bool may_collect_young(size_t generation, uint64_t stake_bytes) const {
    return credit_ns_ >= 0 || stake_bytes >= young_cost_ns_[generation] * kFreeBytesPerNs;
  }

  bool may_collect_all(Occasion occasion, Reading now) {
    const double cost_ns = full_cost_ns(now);
    const bool is_urgent = full_yield_of(occasion) == Yield::kMuch || is_pressed(now);
    // In mid-message the growth may be temporaries, so it must outlast twice the expected pause.
    const uint64_t since_ns = steps_of(occasion)[kOldest].due_since_ns;
    const bool has_lasted = static_cast<double>(now.now_ns - since_ns) >= 2 * cost_ns;
    if (occasion != Occasion::kMessageEnd && !is_urgent && !has_lasted) return false;
    const bool is_promising =
        full_yield_of(occasion) == Yield::kUnknown && occasion != Occasion::kGrowth;
    return credit_ns_ >= cost_ns * (is_urgent || is_promising ? kDiscount : 1);
  }

  void adapt(const Collection& done, uint64_t at_stake) {
    Step& step = steps_of(*done.occasion)[done.generation];
    // Near a memory limit a collection runs early, so its yield is no guide to the usual step.
    if (at_stake < step.bytes / 2) return;
    const uint64_t bytes = usual_step_bytes(*done.occasion, done.generation, done.before);
    const uint64_t quarters_freed = 4 * done.freed_bytes() / at_stake;
    const uint64_t shortest = kShortestSteps[done.generation];
    const uint64_t longest = done.generation == kOldest ? std::max(done.after.live_bytes, shortest)
                                                        : kLongestYoungSteps[done.generation];
    step.bytes = std::clamp(quarters_freed == 0   ? 2 * bytes
                            : quarters_freed >= 3 ? bytes / 2
                                                  : bytes,
                            shortest, longest);
  }

  std::array<Steps, kOccasionCount> steps_{};
  double full_ns_per_byte_ = 1;                      // a guess, until one has been timed
  std::array<Yield, kOccasionCount> full_yields_{};  // of the latest full collection
  std::array<uint64_t, kOldest> young_cost_ns_{};
  double credit_ns_ = kSavingsNs;
  uint64_t earned_until_ns_ = 0;
};

}  // namespace epochalloc::pacer
