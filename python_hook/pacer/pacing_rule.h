// Which of the cycle collector's generations are due. Pure arithmetic, in bytes and nanoseconds.
//
// A generation's *stake* is how far live memory has risen since it was last collected. It is due
// when that reaches its step, which shrinks while collections free their stake and grows while they
// do not. Time is paid for from a credit.
#pragma once

#include <algorithm>
#include <array>

#include "alloc/base/layout.h"

namespace epochalloc::pacer {

inline constexpr size_t kGenerations = 3;
inline constexpr size_t kOldest = kGenerations - 1;

struct Reading {
  uint64_t live_bytes = 0;
  uint64_t small_bytes = 0;  // in pages of small blocks, which is where tracked objects are
  uint64_t headroom_bytes = UINT64_MAX;
  uint64_t young_objects = 0;
};

enum class Cause : uint8_t {
  kBytes,        // at the end of a message
  kObjects,      // likewise, for the program's own threshold
  kLongMessage,  // the alarm has rung
  kOthers,       // the program or the interpreter started it
};

struct Collection {
  size_t generation;
  Cause cause;
  Reading before;
  Reading after;
  uint64_t nanoseconds;

  uint64_t freed_bytes() const { return minus_or_zero(before.live_bytes, after.live_bytes); }
};

class PacingRule {
 public:
  // Collections that free little may take this share of the time, and others ten times as much.
  static constexpr double kShare = 0.01;
  static constexpr double kDiscount = 0.1;
  // In the middle of a message, growth is mostly the message. This much may be old garbage instead.
  static constexpr uint64_t kLongestMessageStep = 256 * kMiB;

  constexpr PacingRule() = default;
  PacingRule(Reading now, uint64_t now_ns) : earned_until_ns_(now_ns) {
    for (Generation& generation : generations_) generation.floor_bytes = now.live_bytes;
  }

  void observe(Reading now) {
    for (Generation& each : generations_)
      each.floor_bytes = std::min(each.floor_bytes, now.live_bytes);
  }

  uint64_t stake(size_t generation, Reading now) const {
    return minus_or_zero(now.live_bytes, generations_[generation].floor_bytes);
  }

  bool is_due(size_t generation, Reading now) const {
    return stake(generation, now) >= near_limit(step(generation, now), now);
  }

  bool can_afford(size_t generation, Cause cause, Reading now, uint64_t now_ns) {
    const double earned_ns = kShare * static_cast<double>(now_ns - earned_until_ns_);
    credit_ns_ = std::min(credit_ns_ + earned_ns, kSavingsNs + full_cost_ns(now));
    earned_until_ns_ = now_ns;
    if (generation == kOldest) {
      const bool is_cheap = generations_[kOldest].is_fruitful || is_pressed(now);
      return credit_ns_ >= full_cost_ns(now) * (is_cheap ? kDiscount : 1);
    }
    if (cause == Cause::kObjects && generations_[generation].is_fruitful) return true;
    // Walking an object costs nothing beside filling this many bytes.
    constexpr uint64_t kBytesPerObject = 16 * kKiB;
    return credit_ns_ >= 0 || (generation == 0 && cause == Cause::kBytes &&
                               stake(0, now) >= now.young_objects * kBytesPerObject);
  }

  // How far live memory may rise within a message.
  uint64_t message_step(Reading now) const { return near_limit(message_step_bytes_, now); }

  void add(const Collection& done) {
    const uint64_t at_stake = stake(done.generation, done.before);
    const uint64_t freed = done.freed_bytes();
    const bool is_fruitful = freed != 0 && 8 * freed >= at_stake;
    if (done.generation == kOldest) {
      full_ns_per_byte_ = static_cast<double>(done.nanoseconds) /
                          static_cast<double>(std::max<uint64_t>(done.after.small_bytes, kMiB));
    }
    if (done.cause == Cause::kLongMessage) {
      message_step_bytes_ = std::clamp(adapted(message_step_bytes_, freed, message_step_bytes_),
                                       kShortestMessageStep, kLongestMessageStep);
    } else if (done.cause != Cause::kOthers) {
      learn(done, at_stake, is_fruitful);
    }
    // The interpreter would have made a fruitful collection for its threshold anyway.
    if (done.cause != Cause::kOthers && !(done.cause == Cause::kObjects && is_fruitful)) {
      const bool is_cheap = is_fruitful || is_pressed(done.before);
      credit_ns_ -= static_cast<double>(done.nanoseconds) * (is_cheap ? kDiscount : 1);
    }
    for (size_t generation = 0; generation <= done.generation; ++generation)
      generations_[generation].floor_bytes = done.after.live_bytes;
  }

 private:
  static constexpr std::array<uint64_t, kGenerations> kShortestSteps{8 * kMiB, 16 * kMiB,
                                                                     32 * kMiB};
  static constexpr std::array<uint64_t, kOldest> kLongestYoungSteps{64 * kMiB, 256 * kMiB};
  static constexpr uint64_t kShortestMessageStep = 16 * kMiB;
  static constexpr uint64_t kStepAtLimit = 2 * kMiB;
  // A full collection needs about a MiB at stake for each millisecond of its pause.
  static constexpr double kStakeBytesPerNs = 1;
  static constexpr double kSavingsNs = 10e6;

  struct Generation {
    uint64_t step_bytes;
    uint64_t floor_bytes = 0;
    bool is_fruitful = false;
  };

  static uint64_t near_limit(uint64_t step_bytes, Reading now) {
    return std::min(step_bytes, std::max(now.headroom_bytes / 4, kStepAtLimit));
  }
  static uint64_t adapted(uint64_t step_bytes, uint64_t freed, uint64_t at_stake) {
    if (4 * freed < at_stake) return 2 * step_bytes;
    return 4 * freed >= 3 * at_stake ? step_bytes / 2 : step_bytes;
  }

  double full_cost_ns(Reading now) const {
    return full_ns_per_byte_ * static_cast<double>(now.small_bytes);
  }
  uint64_t step(size_t generation, Reading now) const {
    const double worth = generation == kOldest ? full_cost_ns(now) * kStakeBytesPerNs : 0;
    return std::max(generations_[generation].step_bytes, static_cast<uint64_t>(worth));
  }
  bool is_pressed(Reading now) const { return now.headroom_bytes / 4 < step(kOldest, now); }

  void learn(const Collection& done, uint64_t at_stake, bool is_fruitful) {
    Generation& generation = generations_[done.generation];
    generation.is_fruitful = is_fruitful;
    if (at_stake < generation.step_bytes) return;
    // Where young cycles hold much, some will have grown old.
    if (is_fruitful && !has_run_full_) generations_[kOldest].is_fruitful = true;
    has_run_full_ |= done.generation == kOldest;
    const uint64_t shortest = kShortestSteps[done.generation];
    const uint64_t longest = done.generation == kOldest ? std::max(done.after.live_bytes, shortest)
                                                        : kLongestYoungSteps[done.generation];
    generation.step_bytes =
        std::clamp(adapted(step(done.generation, done.before), done.freed_bytes(), at_stake),
                   shortest, longest);
  }

  std::array<Generation, kGenerations> generations_{
      {{kShortestSteps[0]}, {kShortestSteps[1]}, {kShortestSteps[2]}}};
  uint64_t message_step_bytes_ = 64 * kMiB;
  double full_ns_per_byte_ = 1;  // a guess, until one has been timed
  bool has_run_full_ = false;
  double credit_ns_ = kSavingsNs;
  uint64_t earned_until_ns_ = 0;
};

}  // namespace epochalloc::pacer
