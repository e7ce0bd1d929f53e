#pragma once

#include <bit>
#include <cstring>

#include "alloc/base/layout.h"
#include "alloc/base/relaxed.h"

namespace epochalloc {

// An address stored in six bytes, for structs that must fit a fixed size.
class PackedAddress {
 public:
  PackedAddress& operator=(Address address) {
    std::memcpy(parts_, &address, sizeof parts_);
    return *this;
  }
  operator Address() const {
    return parts_[0] | Address{parts_[1]} << 16 | Address{parts_[2]} << 32;
  }

 private:
  static_assert(std::endian::native == std::endian::little && kAddressBits <= 48);
  uint16_t parts_[3] = {};
};

// A doubly linked list through its items' `prev` and `next` fields, which hold addresses.
template <class T>
class List {
 public:
  // Without the lock that guards the list, this is a hint.
  bool empty() const { return first_.get() == 0; }
  T* front() const { return pointer_to<T>(first_.get()); }

  // Empties the list without writing to any of its items.
  void clear() { first_.set(0); }

  void push_front(T* item) {
    item->prev = 0;
    item->next = first_.get();
    if (!empty()) front()->prev = address_of(item);
    first_.set(address_of(item));
  }

  void remove(T* item) {
    const Address prev = item->prev;
    const Address next = item->next;
    if (prev != 0) {
      pointer_to<T>(prev)->next = next;
    } else {
      first_.set(next);
    }
    if (next != 0) pointer_to<T>(next)->prev = prev;
  }

 private:
  Relaxed<Address> first_;
};

}  // namespace epochalloc
