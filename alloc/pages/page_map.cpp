#include "alloc/pages/page_map.h"

#include <algorithm>

namespace epochalloc {

bool PageMap::cover(Extent extent, Os& os) {
  const size_t last = (extent.end() - 1) / kLeafSpan;
  if (last >= kLeafCount) return false;
  for (size_t index = extent.start / kLeafSpan; index <= last; ++index) {
    if (leaves_[index].load() != nullptr) continue;
    const Address leaf = take_spare_leaf(os);
    if (leaf == 0) return false;
    cover_with(leaf, index * kLeafSpan + 1, os);
  }
  return true;
}

Address PageMap::take_spare_leaf(Os& os) {
  const Address spare = spare_leaf_.exchange(0);
  return spare != 0 ? spare : os.map(sizeof(Leaf));
}

void PageMap::cover_with(Address spare_leaf, Address address, Os& os) {
  Leaf* none = nullptr;
  if (address != 0 &&
      leaves_[address / kLeafSpan].compare_exchange_strong(none, pointer_to<Leaf>(spare_leaf))) {
    return;
  }
  if (const Address other = spare_leaf_.exchange(spare_leaf)) os.unmap({other, sizeof(Leaf)});
}

void PageMap::note_own(Address address) {
  find_leaf(address)->was_own[chunk_index(address)].set(true);
}

void PageMap::set_region(Extent extent, Region* region) {
  for (Address chunk = extent.start; chunk < extent.end(); chunk += kChunkBytes) {
    find_leaf(chunk)->regions[chunk_index(chunk)].set(region);
    note_own(chunk);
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
