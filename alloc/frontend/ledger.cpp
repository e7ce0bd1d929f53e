// Where every resident byte of a heap is.
#include <algorithm>

#include "alloc/frontend/heap.h"

namespace epochalloc {
namespace {

// Adds the cache's unreported bytes, less the free blocks and holes that it holds. Its owner may be
// running, so each figure is bounded by what it could truly be.
void add_cache(const ThreadCache& cache, int64_t (&live)[kDomainCount]) {
  for (size_t domain = 0; domain < kDomainCount; ++domain) {
    live[domain] += peek(cache.unreported_bytes[domain]);
  }
  if (!cache.holds_blocks.get()) return;

  Bitmap<kAllBinCount> active;
  for (size_t index = 0; index < std::size(active.words); ++index) {
    active.words[index] = peek(cache.active_bins.words[index]);
  }
  active.for_each_set([&](size_t bin) {
    const size_t count = minus_or_zero(peek(cache.bins[bin].capacity), peek(cache.bins[bin].room));
    live[index_of(block_domain_of(bin))] -= static_cast<int64_t>(count * block_bytes_of(bin));
  });

  size_t hole_bytes = minus_or_zero(peek(cache.filler.limit), peek(cache.filler.cursor));
  for (const uint64_t& word : cache.filler.holes.words) {
    hole_bytes += count_bits(peek(word)) * kGranuleBytes;
  }
  live[index_of(Domain::kPython)] -= static_cast<int64_t>(std::min(hole_bytes, kPageBytes));
}

}  // namespace

Ledger Heap::ledger() {
  Ledger ledger{};
  int64_t live[kDomainCount];
  for (size_t domain = 0; domain < kDomainCount; ++domain) {
    live[domain] = handed_out_.reported(domain);
    if (checking()) live[domain] -= static_cast<int64_t>(quarantine_.held_bytes[domain].get());
  }
  caches_.for_each([&](const ThreadCache& cache) {
    add_cache(cache, live);
    ledger.epochs_ended += cache.epochs_ended.get();
  });
  for (size_t domain = 0; domain < kDomainCount; ++domain) {
    ledger.domain_live_bytes[domain] = static_cast<size_t>(std::max<int64_t>(live[domain], 0));
    ledger.live_bytes += ledger.domain_live_bytes[domain];
  }

  // Arenas and the page map lie outside the heap's pages; the other records are in them.
  const size_t records_inside = blocks_.record_bytes() + caches_.metadata_bytes();
  const size_t records_outside = blocks_.arena_bytes() + pages_.total(&PagePool::metadata_bytes);
  ledger.metadata_bytes = records_inside + records_outside;
  ledger.cached_bytes = kPageBytes * (pages_.total(&PagePool::releasable_pages) +
                                      pages_.total(&PagePool::pages_being_released));
  ledger.fragmented_bytes = minus_or_zero(kPageBytes * pages_.total(&PagePool::dirty_pages),
                                          ledger.live_bytes + ledger.cached_bytes + records_inside);
  ledger.resident_bytes =
      ledger.live_bytes + ledger.cached_bytes + ledger.fragmented_bytes + ledger.metadata_bytes;

  handed_out_.raise_peak(static_cast<int64_t>(ledger.live_bytes));
  ledger.peak_live_bytes = static_cast<size_t>(handed_out_.peak());
  peak_resident_bytes_.raise_to(
      std::max({ledger.resident_bytes, ledger.peak_live_bytes,
                kPageBytes * reclaimer_.peak_resident_pages() + records_outside}));
  ledger.peak_resident_bytes = peak_resident_bytes_.get();
  return ledger;
}

}  // namespace epochalloc
