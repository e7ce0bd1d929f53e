#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>

namespace epochalloc {

inline constexpr size_t kWordBits = 64;
inline constexpr uint64_t kAllBits = ~uint64_t{0};

constexpr uint64_t bit(size_t index) { return uint64_t{1} << (index % kWordBits); }

// `count` is from 1 to 64.
constexpr uint64_t low_bits(size_t count) { return kAllBits >> (kWordBits - count); }

// `word` is not zero.
constexpr size_t lowest_bit(uint64_t word) { return static_cast<size_t>(__builtin_ctzll(word)); }
constexpr size_t highest_bit(uint64_t word) {
  return kWordBits - 1 - static_cast<size_t>(__builtin_clzll(word));
}

// On baseline x86-64, std::popcount is a library call; this is inline.
constexpr size_t count_bits(uint64_t word) {
  word -= (word >> 1) & 0x5555555555555555;
  word = (word & 0x3333333333333333) + ((word >> 2) & 0x3333333333333333);
  return (((word + (word >> 4)) & 0x0f0f0f0f0f0f0f0f) * 0x0101010101010101) >> 56;
}

// Calls visit(word index, mask) for each word that bits [first, end) touch.
template <class Visit>
constexpr void for_each_word(size_t first, size_t end, Visit visit) {
  while (first < end) {
    const size_t count = std::min(end - first, kWordBits - first % kWordBits);
    visit(first / kWordBits, low_bits(count) << (first % kWordBits));
    first += count;
  }
}

// The first set bit in [first, end) of the bitmap that word_at(index) yields, or `end`.
template <class WordAt>
constexpr size_t next_set(size_t first, size_t end, WordAt word_at) {
  while (first < end) {
    const uint64_t rest = word_at(first / kWordBits) >> (first % kWordBits);
    if (rest != 0) return std::min(end, first + lowest_bit(rest));
    first += kWordBits - first % kWordBits;
  }
  return end;
}

template <class WordAt>
constexpr size_t next_clear(size_t first, size_t end, WordAt word_at) {
  return next_set(first, end, [&](size_t index) { return ~word_at(index); });
}

// One past the last set bit in [first, end), or `first`.
template <class WordAt>
constexpr size_t past_last_set(size_t first, size_t end, WordAt word_at) {
  while (end > first) {
    const size_t index = (end - 1) / kWordBits;
    const uint64_t rest = word_at(index) & low_bits(end - index * kWordBits);
    if (rest != 0) return std::max(first, index * kWordBits + highest_bit(rest) + 1);
    end = index * kWordBits;
  }
  return first;
}

template <size_t Bits>
struct Bitmap {
  static constexpr size_t kWords = (Bits + kWordBits - 1) / kWordBits;
  uint64_t words[kWords] = {};

  constexpr uint64_t operator()(size_t index) const { return words[index]; }

  constexpr bool test(size_t index) const { return (words[index / kWordBits] & bit(index)) != 0; }
  constexpr void set(size_t index) { words[index / kWordBits] |= bit(index); }
  constexpr void clear(size_t index) { words[index / kWordBits] &= ~bit(index); }
  constexpr void set(size_t first, size_t end) {
    for_each_word(first, end, [this](size_t index, uint64_t mask) { words[index] |= mask; });
  }
  constexpr void clear(size_t first, size_t end) {
    for_each_word(first, end, [this](size_t index, uint64_t mask) { words[index] &= ~mask; });
  }
  constexpr bool any() const {
    uint64_t merged = 0;
    for (const uint64_t word : words) merged |= word;
    return merged != 0;
  }
  constexpr size_t count() const {
    size_t total = 0;
    for (const uint64_t word : words) total += count_bits(word);
    return total;
  }

  template <class Visit>
  constexpr void for_each_set(Visit visit) const {
    for (size_t index = 0; index < kWords; ++index) {
      for (uint64_t rest = words[index]; rest != 0; rest &= rest - 1) {
        visit(index * kWordBits + lowest_bit(rest));
      }
    }
  }
};

}  // namespace epochalloc
