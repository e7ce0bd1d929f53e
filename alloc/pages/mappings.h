// Blocks with a mapping of their own, which is unmapped when they are freed.
//
// These are the blocks that glibc would map, and programs rely on what follows from that: they are
// zero and not resident at first, they grow without a copy, their address space is free again at
// once, and no mprotect, mlock, mbind or madvise outlives them.
#pragma once

#include "alloc/pages/fill_watch.h"
#include "alloc/pages/page_map.h"

namespace epochalloc {

// A block is whole pages. The caller tags the first of them, which the map always covers.
class Mappings {
 public:
  // As in glibc, the threshold starts at the minimum and rises above the size of each mapped block
  // that is freed, so that sizes which are allocated repeatedly get cached in the pools.
  static constexpr size_t kLeastThresholdBytes = 128 * kKiB;
  static constexpr size_t kMostThresholdBytes = 32 * kMiB;

  constexpr Mappings(Os& os, PageMap& map) : os_(os), map_(map), fills_(os) {}

  bool suit(size_t bytes) const {
    return bytes >= kMostThresholdBytes ||
           (bytes >= threshold_bytes_.get() && count_.get() < kMostMappings);
  }

  // These two return 0 on failure. The block is then as it was.
  Address create(size_t bytes, size_t alignment, bool zeroed);
  Address resize(Extent block, size_t bytes);
  void free(Extent block);

  size_t used_pages() const { return used_pages_.get(); }
  FillWatch& fills() { return fills_; }

 private:
  // By default the kernel allows a process 65,530 mappings, and the program needs some of them.
  static constexpr size_t kMostMappings = 16'384;

  // Maps at least one byte extra, because SIMD code may read a little past the end of a block.
  size_t mapped_bytes(size_t bytes) const { return round_up(bytes + 1, os_.page_bytes()); }

  Os& os_;
  PageMap& map_;
  FillWatch fills_;
  Relaxed<size_t> threshold_bytes_{kLeastThresholdBytes};
  Relaxed<size_t> count_;
  Relaxed<size_t> used_pages_;
};

}  // namespace epochalloc
