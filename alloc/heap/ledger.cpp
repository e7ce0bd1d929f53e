#include <algorithm>

#include "alloc/heap/heap.h"

namespace epochalloc {

Ledger Heap::ledger() {
  Ledger ledger{};
  for (size_t domain = 0; domain < kDomainCount; ++domain) {
    int64_t live = heapless_live_bytes_[domain].get();
    if (checking()) live -= static_cast<int64_t>(quarantine_.held_bytes[domain].get());
    threads_.for_each([&](const ThreadHeap& thread) { live += peek(thread.live_bytes[domain]); });
    ledger.domain_live_bytes[domain] = static_cast<size_t>(std::max<int64_t>(live, 0));
    ledger.live_bytes += ledger.domain_live_bytes[domain];
  }
  ledger.epochs_ended = threads_.epochs_ended();

  // The page map lies outside the heap's pages; the other records are in them.
  const size_t records_inside = slabs_.record_pages() * kPageBytes + threads_.metadata_bytes();
  const size_t records_outside = pages_.total(&PagePool::metadata_bytes);
  ledger.metadata_bytes = records_inside + records_outside;
  ledger.cached_bytes = kPageBytes * pages_.cached_pages();
  ledger.fragmented_bytes = minus_or_zero(kPageBytes * pages_.dirty_pages(),
                                          ledger.live_bytes + ledger.cached_bytes + records_inside);
  ledger.resident_bytes =
      ledger.live_bytes + ledger.cached_bytes + ledger.fragmented_bytes + ledger.metadata_bytes;

  peak_live_bytes_.raise_to(static_cast<int64_t>(ledger.live_bytes));
  ledger.peak_live_bytes = static_cast<size_t>(peak_live_bytes_.get());
  peak_resident_bytes_.raise_to(
      std::max({ledger.resident_bytes, ledger.peak_live_bytes,
                kPageBytes * scavenger_.peak_resident_pages() + records_outside}));
  ledger.peak_resident_bytes = peak_resident_bytes_.get();
  return ledger;
}

}  // namespace epochalloc
