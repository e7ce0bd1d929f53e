// What faults and releases cost on this machine, as measured while the heap makes them.
#pragma once

#include "alloc/base/layout.h"
#include "alloc/base/relaxed.h"

namespace epochalloc {

// A moving average of nanoseconds a page; 0 until it has been measured. Threads that race to add to
// it may lose a measurement.
class Price {
 public:
  float page_ns() const { return page_ns_.get(); }
  float of(size_t pages) const { return page_ns() * static_cast<float>(pages); }

  // `weight_pages` is how many pages the measurement stands for.
  void add(float page_ns, size_t weight_pages) {
    const auto weight = static_cast<float>(weight_pages);
    const float total = std::min(weight_.get(), kMemoryPages) + weight;
    weight_.set(total);
    page_ns_.set(page_ns_.get() + (page_ns - page_ns_.get()) * weight / total);
  }

 private:
  static constexpr float kMemoryPages = pages_for(16 * kMiB);

  Relaxed<float> page_ns_;
  Relaxed<float> weight_;
};

struct Prices {
  Price touch;     // a page that the program faults in
  Price populate;  // one of a batch
  Price new_huge;  // part of a huge page, when none has been released lately
  Price refault;   // whichever way released pages have been coming back
  Price release;
};

}  // namespace epochalloc
