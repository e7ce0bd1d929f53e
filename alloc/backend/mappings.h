// Blocks with a mapping of their own. A large block that has to move in order to grow gets one, and
// from then on the kernel moves its page tables, so it is never copied and never exists twice.
#pragma once

#include "alloc/backend/page_map.h"
#include "alloc/backend/releaser.h"

namespace epochalloc {

// Extents are whole OS pages. The caller tags a block's first page, which the map always covers.
class Mappings {
 public:
  constexpr Mappings(Os& os, PageMap& map) : os_(os), map_(map) {}

  // Each returns 0 on failure, with the block as it was.

  // A mapping of `bytes` with the contents of `run`, whose own pages may have been released.
  Address create_from(Extent run, size_t bytes, bool& run_is_clean);
  Address grow(Extent block, size_t bytes);

  // Sets aside a block, or its tail, for release() to unmap. It makes no system call.
  void free(Extent extent);
  // Returns the pages unmapped.
  size_t release(uint64_t deadline_ns);
  // In a child, whose releasing thread may have been lost.
  void orphan_release();

  size_t used_pages() const { return used_pages_.get(); }
  size_t freed_pages() const { return freed_pages_.get(); }

 private:
  // At the start of an extent that has been set aside.
  struct Freed {
    Freed* next;
    size_t bytes;
  };

  template <class Move>
  Address cover(Move move);
  Address move_from(Extent run, size_t bytes);
  Address copy_from(Extent run, size_t bytes, bool& run_is_clean);
  Extent take_step();

  Os& os_;
  PageMap& map_;
  std::atomic<Freed*> freed_{nullptr};
  Releaser releaser_;
  Relaxed<size_t> used_pages_;
  Relaxed<size_t> freed_pages_;
};

}  // namespace epochalloc
