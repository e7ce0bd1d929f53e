// What faults and releases cost on this machine, as measured while the heap makes them.
#pragma once

#include "alloc/base/layout.h"
#include "alloc/base/relaxed.h"

namespace epochalloc {

// A moving average of nanoseconds a page; 0 until it has been measured. Threads that race to add to
// it may lose a measurement.
class Price {
 public:
  constexpr explicit Price(size_t memory_bytes)
      : memory_pages_(static_cast<float>(pages_for(memory_bytes))) {}

  float page_ns() const { return page_ns_.get(); }
  float of(size_t pages) const { return page_ns() * static_cast<float>(pages); }

  // `weight_pages` is how many pages the measurement stands for.
  void add(float page_ns, size_t weight_pages) {
    const auto weight = static_cast<float>(weight_pages);
    const float total = std::min(weight_.get(), memory_pages_) + weight;
    weight_.set(total);
    page_ns_.set(page_ns_.get() + (page_ns - page_ns_.get()) * weight / total);
  }

 private:
  float memory_pages_;
  Relaxed<float> page_ns_;
  Relaxed<float> weight_;
};

struct Prices {
  Price touch{16 * kMiB};     // a page that the program faults in
  Price populate{32 * kMiB};  // one of a batch
  Price new_huge{4 * kMiB};   // part of a huge page, unless memory is cycling
  Price refault{128 * kMiB};  // whichever way released pages have been coming back
  Price release{128 * kMiB};
};

}  // namespace epochalloc
