// From any address to its page's tag and its region, without a lock.
#pragma once

#include <atomic>

#include "alloc/base/relaxed.h"
#include "alloc/os/os.h"
#include "alloc/pages/tag.h"

namespace epochalloc {

class Region;

// All zeros when new, so a static one costs no file space, and memory only where it is touched.
// Leaves are never unmapped: a foreign pointer may be looked up at any time.
class PageMap {
 public:
  EPOCHALLOC_INLINE Tag tag(Address address) const {
    const Leaf* leaf = find_leaf(address);
    if (leaf == nullptr) [[unlikely]] {
      return {};
    }
    return Tag(leaf->tags[page_index(address)].get());
  }

  // Null for an address that is not the heap's.
  Region* region(Address address) const {
    const Leaf* leaf = find_leaf(address);
    return leaf == nullptr ? nullptr : leaf->regions[chunk_index(address)].get();
  }

  // Whether that chunk has ever been in a region, or held the start of a block's own mapping.
  bool was_own(Address address) const {
    const Leaf* leaf = find_leaf(address);
    return leaf != nullptr && leaf->was_own[chunk_index(address)].get();
  }

  // The caller owns the page, or a live block on it.
  void set_tag(Address address, Tag tag) {
    find_leaf(address)->tags[page_index(address)].set(tag.bits());
  }
  void set_tags(Extent pages, Tag tag) {
    for (Address page = pages.start; page < pages.end(); page += kPageBytes) set_tag(page, tag);
  }

  // Maps the leaves that `extent` needs. False if that fails.
  bool cover(Extent extent, Os& os);
  // For mremap, whose result is unknown until it cannot be undone: take a spare leaf beforehand,
  // and then pass it to cover_with() with the new address, or with 0 if mremap failed.
  Address take_spare_leaf(Os& os);
  void cover_with(Address spare_leaf, Address address, Os& os);
  void note_own(Address address);
  // `extent` must be whole chunks for which cover() has succeeded.
  void set_region(Extent extent, Region* region);
  // Gives back the memory under the tags of whole chunks, all of which are empty.
  void release_tags(Extent extent, Os& os);

  static constexpr size_t kTagBytesPerChunk = kChunkPages * sizeof(uint64_t);

 private:
  static constexpr size_t kLeafSpan = kGiB;
  static constexpr size_t kLeafCount = (size_t{1} << kAddressBits) / kLeafSpan;

  struct Leaf {
    Relaxed<uint64_t> tags[kLeafSpan / kPageBytes];
    Relaxed<Region*> regions[kLeafSpan / kChunkBytes];
    Relaxed<bool> was_own[kLeafSpan / kChunkBytes];
  };

  static size_t page_index(Address address) { return address % kLeafSpan / kPageBytes; }
  static size_t chunk_index(Address address) { return address % kLeafSpan / kChunkBytes; }

  EPOCHALLOC_INLINE Leaf* find_leaf(Address address) const {
    const size_t index = opaque(address / kLeafSpan);
    if (index >= kLeafCount) [[unlikely]] {
      return nullptr;
    }
    // A leaf is published as the zeros that the kernel gave, so there is nothing to acquire.
    return leaves_[index].load(std::memory_order_relaxed);
  }

  std::atomic<Leaf*> leaves_[kLeafCount] = {};
  std::atomic<Address> spare_leaf_{0};
};

}  // namespace epochalloc
