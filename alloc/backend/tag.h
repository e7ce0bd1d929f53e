#pragma once

#include "alloc/base/layout.h"

namespace epochalloc {

// All that free needs to know about a page, in one word. Zero for a page where no block starts.
//
//   bits    slab                        birth-order page   first page of a run
//   0-7     bin, never 0                arena              domain
//   8-9     0                           1                  2
//   10      a block on this page has been sampled
//   12-15   the slab's address there
//   16-63   the slab's record                              length in pages
class Tag {
 public:
  enum class Kind : uint8_t { kSlab, kBirth, kRun };

  constexpr Tag() = default;
  constexpr explicit Tag(uint64_t bits) : bits_(bits) {}

  static constexpr Tag slab(size_t bin, Address start, Address record) {
    return Tag(bin | (start & kStartMask) | record << kDetailShift);
  }
  static constexpr Tag birth(size_t arena) { return Tag(arena | kBirthBit); }
  static constexpr Tag run(Domain domain, size_t pages) {
    return Tag(index_of(domain) | kRunBit | pages << kDetailShift);
  }

  constexpr uint64_t bits() const { return bits_; }
  constexpr bool empty() const { return bits_ == 0; }
  constexpr Kind kind() const { return static_cast<Kind>((bits_ >> 8) & 3); }
  constexpr bool sampled() const { return (bits_ & kSampledBit) != 0; }
  constexpr Tag with_sampled(bool on) const {
    return Tag(on ? bits_ | kSampledBit : bits_ & ~kSampledBit);
  }

  // The tests of the fast path. An empty tag passes the first, and has bin 0.
  constexpr bool is_unsampled_slab() const { return (bits_ & kFlagMask) == 0; }
  constexpr bool is_unsampled_birth() const { return (bits_ & kFlagMask) == kBirthBit; }

  constexpr size_t bin() const { return bits_ & 0xff; }
  constexpr uint32_t offset_in_slab(Address block) const {
    return static_cast<uint16_t>(block - (bits_ & kStartMask));
  }
  constexpr Address slab_record() const { return bits_ >> kDetailShift; }

  constexpr size_t birth_arena() const { return bits_ & 0xff; }

  constexpr Domain run_domain() const { return static_cast<Domain>(bits_ & 0xff); }
  constexpr size_t run_pages() const { return bits_ >> kDetailShift; }

 private:
  static constexpr uint64_t kBirthBit = 0x100;
  static constexpr uint64_t kRunBit = 0x200;
  static constexpr uint64_t kSampledBit = 0x400;
  static constexpr uint64_t kFlagMask = 0x700;
  static constexpr uint64_t kStartMask = 0xf000;
  static constexpr unsigned kDetailShift = 16;
  static_assert(kAddressBits + kDetailShift <= 64);

  uint64_t bits_ = 0;
};

}  // namespace epochalloc
