#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#define EPOCHALLOC_INLINE [[gnu::always_inline]] inline

namespace epochalloc {

using Address = uintptr_t;

inline constexpr size_t kKiB = size_t{1} << 10;
inline constexpr size_t kMiB = size_t{1} << 20;
inline constexpr size_t kGiB = size_t{1} << 30;
inline constexpr uint64_t kMillisecondNs = 1'000'000;
inline constexpr uint64_t kSecondNs = 1'000'000'000;

// Every block is a whole number of granules, and aligned to one.
inline constexpr size_t kGranuleBytes = 16;
// The heap's own page. Where OS pages are larger, several of these share one.
inline constexpr size_t kPageBytes = 4 * kKiB;
// A chunk is what one huge page covers.
inline constexpr size_t kChunkBytes = 2 * kMiB;
inline constexpr size_t kChunkPages = kChunkBytes / kPageBytes;
inline constexpr size_t kCacheLineBytes = 64;

// The kernel maps nothing above this unless a program asks it to.
#if defined(__x86_64__)
inline constexpr unsigned kAddressBits = 47;
#else
inline constexpr unsigned kAddressBits = 48;
#endif
inline constexpr size_t kMaxBlockBytes = size_t{1} << (kAddressBits - 2);

// Who asked for a block. It is recorded in the page's tag, so any free function accepts any block.
enum class Domain : uint8_t { kMalloc, kPython, kTorch };
inline constexpr size_t kDomainCount = 3;

constexpr size_t index_of(Domain domain) { return static_cast<size_t>(domain); }

// `unit` is a power of two.
constexpr size_t round_down(size_t value, size_t unit) { return value & ~(unit - 1); }
constexpr size_t round_up(size_t value, size_t unit) { return round_down(value + unit - 1, unit); }

constexpr size_t pages_for(size_t bytes) { return round_up(bytes, kPageBytes) / kPageBytes; }
constexpr size_t minus_or_zero(size_t from, size_t less) { return from > less ? from - less : 0; }

inline Address address_of(const void* pointer) { return reinterpret_cast<Address>(pointer); }

template <class T = void>
T* pointer_to(Address address) {
  return reinterpret_cast<T*>(address);
}

// Hides where a value came from, so that the compiler uses it rather than work it out again.
template <class T>
EPOCHALLOC_INLINE T opaque(T value) {
  asm("" : "+r"(value));
  return value;
}

struct Extent {
  Address start = 0;
  size_t bytes = 0;

  constexpr Address end() const { return start + bytes; }
};

}  // namespace epochalloc
