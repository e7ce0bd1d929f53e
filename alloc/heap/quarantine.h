// For EPOCHALLOC_CHECK=1. A freed block is filled with a pattern and held back from reuse for a
// while, so that a write to it, or a second free, can be seen.
#pragma once

#include <atomic>
#include <iterator>

#include "alloc/base/layout.h"
#include "alloc/base/relaxed.h"

namespace epochalloc {

// All zeros when new. It takes no lock, so fork needs no care: a block belongs to whichever thread
// took it from its slot.
class Quarantine {
 public:
  static constexpr size_t kLargestBlock = 16 * kMiB;

  // A freed block keeps its mark until it is allocated again, even after it leaves the quarantine.
  static bool is_marked_free(const void* block);
  static void clear_mark(void* block);

  // Fills the block with the pattern and holds it. Returns the block that it evicts, or null.
  void* admit(void* block, size_t bytes);
  // Stops the process if the block has been written to since it was admitted.
  static void verify(const void* block, size_t bytes);

  // Takes each block out in turn, for `visit` to admit again or free.
  template <class Visit>
  void take_each(Visit visit) {
    for (std::atomic<void*>& slot : slots_) {
      if (slot.load(std::memory_order_relaxed) == nullptr) continue;
      if (void* block = slot.exchange(nullptr)) visit(block, slot);
    }
  }

  Relaxed<size_t> held_bytes[kDomainCount];

 private:
  struct Ring {
    size_t largest_bytes;
    size_t slots;
  };
  // Fewer of the larger blocks are held, which bounds the memory.
  static constexpr Ring kRings[] = {
      {256, 65536}, {16 * kKiB, 2048}, {kMiB, 32}, {kLargestBlock, 4}};
  static constexpr size_t kSlotCount =
      kRings[0].slots + kRings[1].slots + kRings[2].slots + kRings[3].slots;

  std::atomic<void*> slots_[kSlotCount] = {};
  Relaxed<size_t> admitted_[std::size(kRings)];
};

}  // namespace epochalloc
