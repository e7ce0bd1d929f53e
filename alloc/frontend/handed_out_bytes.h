#pragma once

#include "alloc/frontend/thread_cache.h"

namespace epochalloc {

// Bytes that have left the arenas and the page heap. Less what waits in thread caches, they are
// the live bytes, so the fast path counts nothing. Threads report in steps, to share no cache line.
class alignas(kCacheLineBytes) HandedOutBytes {
 public:
  // The caller has entered the cache, if there is one.
  void add(ThreadCache* cache, Domain domain, size_t bytes) {
    change(cache, domain, static_cast<int64_t>(bytes));
  }
  void subtract(ThreadCache* cache, Domain domain, size_t bytes) {
    change(cache, domain, -static_cast<int64_t>(bytes));
  }

  int64_t reported(size_t domain) const { return reported_[domain].get(); }
  int64_t peak() const { return peak_.get(); }
  void raise_peak(int64_t bytes) { peak_.raise_to(bytes); }

 private:
  static constexpr int64_t kStepBytes = 128 * kKiB;

  void change(ThreadCache* cache, Domain domain, int64_t bytes) {
    if (cache != nullptr) {
      int64_t& unreported = cache->unreported_bytes[index_of(domain)];
      unreported += bytes;
      if (unreported > -kStepBytes && unreported < kStepBytes) return;
      bytes = std::exchange(unreported, 0);
    }
    reported_[index_of(domain)].add_shared(bytes);
    if (bytes > 0) raise_peak(reported(0) + reported(1) + reported(2));
  }

  Relaxed<int64_t> reported_[kDomainCount];
  Relaxed<int64_t> peak_;
};

}  // namespace epochalloc
