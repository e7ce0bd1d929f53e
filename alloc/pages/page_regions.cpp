// The pool's address space: reserving, committing and unmapping regions.
#include <algorithm>
#include <new>

#include "alloc/pages/page_pool.h"

namespace epochalloc {
namespace {

// Each region adds a quarter to the pool, which keeps both their number and the unused space small.
constexpr size_t kFirstSmallSpan = 8 * kMiB;
constexpr size_t kFirstLargeSpan = 64 * kMiB;

// A limit on address space also counts reserved pages. These divisors give the share of the limit
// allowed for one region, for a pool's empty regions, and for the whole large pool. Once that pool
// is full, large blocks get mappings of their own, which reserve nothing extra.
constexpr size_t kRegionDivisor = 256;
constexpr size_t kUnusedDivisor = 64;
constexpr size_t kLargePoolDivisor = 16;

}  // namespace

// Needs no lock: the caller's run keeps the region alive, and committing pages twice is harmless.
// One extra OS page is made readable, because SIMD code may read a little past the end of a block.
bool PagePool::commit_through(Region& region, size_t end_page) {
  const size_t wanted = round_up(end_page * kPageBytes, kChunkBytes);
  size_t done = region.committed_bytes.load(std::memory_order_acquire);
  if (wanted <= done) return true;
  if (!os_.commit({region.span().start + done, wanted - done + os_.page_bytes()})) return false;
  while (done < wanted && !region.committed_bytes.compare_exchange_weak(done, wanted)) {
  }
  return true;
}

bool PagePool::add_region(PageRequest request) {
  const size_t needed_bytes =
      round_up((request.pages + request.alignment_pages - 1) * kPageBytes, kChunkBytes);
  const size_t least_bytes = holds_large_ ? kFirstLargeSpan : kFirstSmallSpan;
  const size_t usual_bytes = std::clamp(reserved_bytes_.get() / 4, least_bytes, kGiB);
  const size_t limit_bytes = os_.address_space_limit();
  most_unused_bytes_.set(limit_bytes / kUnusedDivisor);
  if (holds_large_ && reserved_bytes_.get() + needed_bytes > limit_bytes / kLargePoolDivisor) {
    return false;
  }
  const size_t wanted_bytes = std::min(usual_bytes, limit_bytes / kRegionDivisor);
  Region* region =
      map_region(round_up(std::max(wanted_bytes, needed_bytes), kChunkBytes), needed_bytes);
  if (region == nullptr) return false;

  const PoolGuard guard(lock_);
  map_.set_region(region->span(), region);
  Region** link = &regions_;
  while (*link != nullptr) link = &(*link)->next;
  *link = region;
  reserved_bytes_.add(region->span().bytes);
  tally_.unused_bytes.add(region->span().bytes);
  metadata_bytes_.add(kPageBytes);
  return true;
}

Region* PagePool::map_region(size_t span_bytes, size_t needed_bytes) {
  const size_t os_page_bytes = os_.page_bytes();
  const Extent span{os_.reserve(span_bytes + os_page_bytes), span_bytes};
  if (span.start == 0) return nullptr;
  // Committing first lets the kernel refuse an absurd request before any record is spent on it.
  const bool usable =
      os_.commit({span.start, needed_bytes + os_page_bytes}) && map_.cover(span, os_);
  const Address record = usable ? os_.map(Region::record_bytes(span_bytes)) : 0;
  if (record == 0) {
    os_.unmap({span.start, span.bytes + os_page_bytes});
    return nullptr;
  }
  auto* region =
      new (pointer_to(record)) Region(span, os_page_bytes / kPageBytes, holds_large_, tally_);
  region->committed_bytes = needed_bytes;
  return region;
}

void PagePool::unmap_unused_regions(bool cached_too, bool waits) {
  if (cached_too) most_unused_bytes_.set(os_.address_space_limit() / kUnusedDivisor);
  // A region that another thread is releasing pages from does not look empty until that is done.
  if (!begin_release(waits)) return;
  while (Region* region = take_unused_region(cached_too)) {
    const Extent span = region->span();
    fills_.judge_before_release(span);
    // Release the tags first: once the span is unmapped, another region may reuse its addresses.
    map_.release_tags(span, os_);
    os_.unmap({span.start, span.bytes + os_.page_bytes()});
    os_.unmap({address_of(region), Region::record_bytes(span.bytes)});
  }
  releaser_.unlock();
}

Region* PagePool::take_unused_region(bool cached_too) {
  const PoolGuard guard(lock_);
  Region** link = &regions_;
  while (*link != nullptr && !(*link)->unused(cached_too)) link = &(*link)->next;
  Region* region = *link;
  if (region == nullptr) return nullptr;
  for (size_t first = 0; first < region->page_count(); first += kChunkPages) {
    Chunk& chunk = region->chunk(first / kChunkPages);
    if (chunk.cached_pages != 0) region->mark_clean({first, first + kChunkPages});
    set_tagged(chunk, false);
  }
  map_.set_region(region->span(), nullptr);
  reserved_bytes_.subtract(region->span().bytes);
  tally_.unused_bytes.subtract(region->span().bytes);
  metadata_bytes_.subtract(kPageBytes);
  return std::exchange(*link, region->next);
}

void PagePool::set_tagged(Chunk& chunk, bool tagged) {
  if (chunk.tagged == tagged) return;
  chunk.tagged = tagged;
  constexpr size_t kBytes = PageMap::kTagBytesPerChunk + sizeof(Chunk);
  metadata_bytes_.add(tagged ? kBytes : 0 - kBytes);
}

}  // namespace epochalloc
