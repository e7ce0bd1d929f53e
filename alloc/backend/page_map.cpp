#include "alloc/backend/page_map.h"

#include <algorithm>

namespace epochalloc {

bool PageMap::cover(Extent extent, Os& os) {
  const size_t last = (extent.end() - 1) / kLeafSpan;
  if (last >= kLeafCount) return false;
  for (size_t index = extent.start / kLeafSpan; index <= last; ++index) {
    if (leaves_[index].load() != nullptr) continue;
    const Extent leaf{os.map(sizeof(Leaf)), sizeof(Leaf)};
    if (leaf.start == 0) return false;
    Leaf* none = nullptr;
    if (!leaves_[index].compare_exchange_strong(none, pointer_to<Leaf>(leaf.start))) os.unmap(leaf);
  }
  return true;
}

void PageMap::set_region(Extent extent, Region* region) {
  for (Address chunk = extent.start; chunk < extent.end(); chunk += kChunkBytes) {
    find_leaf(chunk)->regions[chunk_index(chunk)].set(region);
    if (region == nullptr) find_leaf(chunk)->vacated[chunk_index(chunk)].set(true);
  }
}

void PageMap::release_tags(Extent extent, Os& os) {
  const size_t os_page_bytes = os.page_bytes();
  for (Address start = extent.start; start < extent.end();) {
    const Address end = std::min(extent.end(), round_up(start + 1, kLeafSpan));
    const Address tags = address_of(&find_leaf(start)->tags[page_index(start)]);
    const Address first = round_up(tags, os_page_bytes);
    const Address last =
        round_down(tags + (end - start) / kChunkBytes * kTagBytesPerChunk, os_page_bytes);
    if (first < last) os.release({first, last - first});
    start = end;
  }
}

}  // namespace epochalloc
