// What slabs and bump pages share: an owner, and a place in the span pool.
#pragma once

#include <atomic>

#include "alloc/base/list.h"

namespace epochalloc {

// Only a span's owner changes it. One that has no owner goes to the first thread that frees into
// it or takes it from the pool.
struct Span {
  // Not 0, which is the identity of a thread heap that is closed.
  static constexpr Address kNoOwner = 1;
  static constexpr uint8_t kUnlisted = UINT8_MAX;

  Span(Address first_owner, uint8_t first_generation)
      : owner(first_owner), generation(first_generation) {}

  // It also publishes the owner, to whose inbox others will post.
  bool try_adopt(Address new_owner) {
    Address none = kNoOwner;
    return owner.compare_exchange_strong(none, new_owner, std::memory_order_acq_rel);
  }

  std::atomic<Address> owner;  // a ThreadHeap

  // The pool's lock guards these three. A span that is adopted stays listed, and is passed over.
  PackedAddress prev;
  PackedAddress next;
  uint8_t list = kUnlisted;

  uint8_t generation;  // SpanPool's, when it was last owned
};

}  // namespace epochalloc
