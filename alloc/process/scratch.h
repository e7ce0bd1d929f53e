#pragma once

#include "alloc/process/runtime.h"

#pragma GCC visibility push(hidden)
namespace epochalloc::process {

// Mapped apart from the heap, so that looking does not change what is looked at.
template <class T>
class Scratch {
 public:
  Scratch() = default;
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    if (start_ != 0) os.unmap({start_, sizeof(T)});
  }
  T* get() const { return pointer_to<T>(start_); }

 private:
  Address start_ = os.map(sizeof(T));
};

}  // namespace epochalloc::process
#pragma GCC visibility pop
