// Blocks with contents that can be checked later.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

namespace epochalloc::test {

inline bool holds_only(const void* data, size_t size, unsigned char byte) {
  const auto* bytes = static_cast<const unsigned char*>(data);
  return size == 0 || (bytes[0] == byte && std::memcmp(bytes, bytes + 1, size - 1) == 0);
}

struct Block {
  void* data = nullptr;
  size_t size = 0;
  unsigned char byte = 0;  // never 0, which is what a released page reads as

  bool intact() const { return holds_only(data, size, byte); }
};
using Blocks = std::vector<Block>;

// Neighbours get different bytes, and so do successive blocks at one address.
inline Block filled(void* data, size_t size) {
  if (data == nullptr) {
    std::fprintf(stderr, "could not allocate %zu bytes\n", size);
    std::abort();
  }
  thread_local unsigned count = 0;
  const auto byte = static_cast<unsigned char>(1 + count++ % 251);
  std::memset(data, byte, size);
  // The compiler must not drop a write that only serves to make a page resident.
  asm volatile("" : : "r"(data) : "memory");
  return {data, size, byte};
}

inline bool all_intact(const Blocks& blocks) { return std::ranges::all_of(blocks, &Block::intact); }

// Takes every nth block out of `blocks`.
inline Blocks take_every(size_t nth, Blocks& blocks) {
  Blocks taken;
  Blocks rest;
  for (size_t index = 0; index < blocks.size(); ++index) {
    (index % nth == 0 ? taken : rest).push_back(blocks[index]);
  }
  blocks = std::move(rest);
  return taken;
}

}  // namespace epochalloc::test
