#pragma once

#include <bit>
#include <cstdint>
#include <cstring>

namespace epochalloc {

// Not cryptographic. It is for finding equal contents and detecting partly written copies.
inline uint64_t hash_bytes(const void* data, size_t size, uint64_t seed = 0) {
  const auto mix = [](uint64_t state, uint64_t word) {
    return std::rotl((state ^ word) * 0x9e3779b97f4a7c15, 29);
  };
  const auto* bytes = static_cast<const char*>(data);
  // Four independent lanes let the CPU overlap the multiplications.
  uint64_t lanes[4] = {mix(seed, size), 1, 2, 3};
  const auto absorb = [&](size_t count) {
    uint64_t words[4] = {};
    std::memcpy(words, bytes, count);
    for (size_t lane = 0; lane < 4; ++lane) lanes[lane] = mix(lanes[lane], words[lane]);
  };
  for (; size >= sizeof lanes; bytes += sizeof lanes, size -= sizeof lanes) absorb(sizeof lanes);
  if (size != 0) absorb(size);
  return mix(mix(mix(mix(0, lanes[0]), lanes[1]), lanes[2]), lanes[3]);
}

}  // namespace epochalloc
