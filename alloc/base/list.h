#pragma once

#include "alloc/base/layout.h"

namespace epochalloc {

// A doubly linked list through its items' `prev` and `next` fields. Those hold addresses, so that
// an item short of room can make them 48-bit fields.
template <class T>
class List {
 public:
  bool empty() const { return first_ == 0; }
  T* front() const { return pointer_to<T>(first_); }

  void push_back(T* item) {
    item->prev = last_;
    item->next = 0;
    if (last_ != 0) {
      pointer_to<T>(last_)->next = address_of(item);
    } else {
      first_ = address_of(item);
    }
    last_ = address_of(item);
  }

  void push_front(T* item) {
    item->prev = 0;
    item->next = first_;
    if (first_ != 0) {
      front()->prev = address_of(item);
    } else {
      last_ = address_of(item);
    }
    first_ = address_of(item);
  }

  void remove(T* item) {
    const Address prev = item->prev;
    const Address next = item->next;
    if (prev != 0) {
      pointer_to<T>(prev)->next = next;
    } else {
      first_ = next;
    }
    if (next != 0) {
      pointer_to<T>(next)->prev = prev;
    } else {
      last_ = prev;
    }
  }

 private:
  Address first_ = 0;
  Address last_ = 0;
};

}  // namespace epochalloc
