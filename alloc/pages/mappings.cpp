#include "alloc/pages/mappings.h"

namespace epochalloc {
namespace {

// A smaller mapping would have too little of itself in whole chunks.
constexpr size_t kLeastHugeBytes = 2 * kChunkBytes;

}  // namespace

Address Mappings::create(size_t bytes, size_t alignment, bool zeroed) {
  // A table from calloc is often sparse, and a host set to "always" needs no advice.
  const bool may_be_huge =
      bytes >= kLeastHugeBytes && !zeroed && fills_.mode() == HugePageMode::kOnAdvice;
  const bool is_huge = may_be_huge && fills_.review(bytes);
  const size_t length = mapped_bytes(bytes);
  const Extent mapping{os_.map_block(length, std::max(alignment, is_huge ? kChunkBytes : 0)),
                       length};
  if (mapping.start == 0) return 0;
  if (!map_.cover({mapping.start, 1}, os_)) {
    os_.unmap(mapping);
    return 0;
  }
  map_.note_own(mapping.start);
  if (fills_.mode() != os_.huge_page_mode()) os_.advise_huge(mapping, false);
  if (may_be_huge) fills_.begin_trial({mapping.start, bytes}, is_huge ? mapping : Extent{});
  count_.add_shared(1);
  used_pages_.add_shared(bytes / kPageBytes);
  return mapping.start;
}

Address Mappings::resize(Extent block, size_t bytes) {
  const Extent old{block.start, mapped_bytes(block.bytes)};
  Address start = old.start;
  if (block.bytes >= kLeastHugeBytes) fills_.judge_before_release(block);
  if (mapped_bytes(bytes) < old.bytes) {
    os_.unmap({old.start + mapped_bytes(bytes), old.bytes - mapped_bytes(bytes)});
  } else if (mapped_bytes(bytes) > old.bytes) {
    // The added part would inherit MADV_HUGEPAGE, and nothing shows that it will be filled.
    if (block.bytes >= kLeastHugeBytes && os_.huge_page_mode() == HugePageMode::kOnAdvice) {
      os_.advise_huge(old, false);
    }
    const Address leaf = map_.take_spare_leaf(os_);
    if (leaf == 0) return 0;
    start = os_.remap(old, mapped_bytes(bytes));
    map_.cover_with(leaf, start, os_);
    if (start == 0) return 0;
    map_.note_own(start);
  }
  used_pages_.add_shared(bytes / kPageBytes - block.bytes / kPageBytes);
  return start;
}

void Mappings::free(Extent block) {
  if (block.bytes >= kLeastHugeBytes) fills_.judge_before_release(block);
  os_.unmap({block.start, mapped_bytes(block.bytes)});
  if (block.bytes < kMostThresholdBytes) threshold_bytes_.raise_to(block.bytes + 1);
  count_.add_shared(SIZE_MAX);
  used_pages_.add_shared(0 - block.bytes / kPageBytes);
}

}  // namespace epochalloc
