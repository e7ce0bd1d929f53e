// The arithmetic of sampling by bytes. The libraries do not link libm, and four digits are plenty.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

namespace epochalloc {

// SplitMix64. Any value of `state` is a valid seed, including 0.
inline uint64_t next_random(uint64_t& state) {
  uint64_t bits = state += 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

// Bytes until the next sample. Exponential, so no allocation pattern can line up with the samples.
inline int64_t random_gap(uint64_t& state, uint64_t mean_bytes) {
  const uint64_t bits = next_random(state) | 1;
  const int halvings = std::countl_zero(bits);
  const double fraction = static_cast<double>(bits << halvings >> 11) * 0x1p-53;  // 1/2 to 1
  const double z = (1 - fraction) / (1 + fraction);
  const double minus_log = halvings * 0.693147 + 2 * z * (1 + z * z * (1.0 / 3 + z * z / 5));
  return static_cast<int64_t>(minus_log * static_cast<double>(mean_bytes));
}

// The block's size divided by its chance of being sampled, so that sums of weights are unbiased.
inline uint64_t weight_of(uint64_t size, uint64_t mean_bytes) {
  const double gaps =
      static_cast<double>(std::max<uint64_t>(size, 1)) / static_cast<double>(mean_bytes);
  if (gaps > 16) return size;
  const double step = gaps / 256;
  double chance = step * (1 - step / 2 * (1 - step / 3));
  for (int doubling = 0; doubling < 8; ++doubling) chance *= 2 - chance;
  return static_cast<uint64_t>(gaps / chance * static_cast<double>(mean_bytes));
}

}  // namespace epochalloc
