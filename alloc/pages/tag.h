#pragma once

#include "alloc/base/layout.h"

namespace epochalloc {

// All that free needs to know about a page, in one word. Zero for a page where no block starts.
//
//   bits    slab                          run or mapping    free run
//   0-7     bin                           domain
//   8-10    the kind
//   11      a block on this page has been sampled
//   12-15   the slab's address, negated
//   16-63   the slab's record             length in pages   the next in its list
class Tag {
 public:
  enum class Kind : uint8_t {
    kNone,
    kSlab,
    kRun,      // the first page of a block that is whole pages of a region
    kMapping,  // the first page of a block with a mapping of its own
    kFreeRun,  // the first page of a run in a thread's run cache
  };

  constexpr Tag() = default;
  constexpr explicit Tag(uint64_t bits) : bits_(bits) {}

  static constexpr Tag slab(size_t bin, Address start, Address record) {
    return {Kind::kSlab, bin | ((0 - start) & kStartMask), record};
  }
  static constexpr Tag run(Domain domain, size_t pages, Kind kind = Kind::kRun) {
    return {kind, index_of(domain), pages};
  }
  static constexpr Tag free_run(Address next = 0) { return {Kind::kFreeRun, 0, next}; }

  constexpr uint64_t bits() const { return bits_; }
  constexpr bool empty() const { return bits_ == 0; }
  constexpr Kind kind() const { return static_cast<Kind>((bits_ >> kKindShift) & 7); }
  constexpr bool sampled() const { return (bits_ & kSampledBit) != 0; }
  constexpr Tag with_sampled(bool on) const {
    return Tag(on ? bits_ | kSampledBit : bits_ & ~kSampledBit);
  }
  // True if it is of that kind, is not sampled, and has `bin_bits` in the bin's `bin_mask` bits.
  constexpr bool is_unsampled(Kind kind, size_t bin_bits = 0, size_t bin_mask = 0) const {
    const uint64_t expected = static_cast<uint64_t>(kind) << kKindShift | bin_bits;
    return ((bits_ - expected) & (kFlagMask | bin_mask)) == 0;
  }

  constexpr size_t bin() const { return bits_ & 0xff; }
  constexpr uint64_t offset_in_slab(Address block) const {
    return static_cast<uint16_t>(static_cast<uint32_t>(block) +
                                 static_cast<uint32_t>(bits_ & kStartMask));
  }
  constexpr Address slab_record() const { return bits_ >> kDetailShift; }

  constexpr Domain run_domain() const { return static_cast<Domain>(bits_ & 0xff); }
  constexpr size_t run_pages() const { return bits_ >> kDetailShift; }
  constexpr Address next_free_run() const { return bits_ >> kDetailShift; }

 private:
  static constexpr unsigned kKindShift = 8;
  static constexpr uint64_t kSampledBit = 0x800;
  static constexpr uint64_t kFlagMask = 0xf00;
  static constexpr uint64_t kStartMask = 0xf000;
  static constexpr unsigned kDetailShift = 16;
  static_assert(kAddressBits + kDetailShift <= 64);

  constexpr Tag(Kind kind, uint64_t low, uint64_t detail)
      : bits_(low | static_cast<uint64_t>(kind) << kKindShift | detail << kDetailShift) {}

  uint64_t bits_ = 0;
};

}  // namespace epochalloc
