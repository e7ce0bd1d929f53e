// Reads memory through pointers that may dangle, without faulting.
#pragma once

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "alloc/heap/heap.h"

namespace epochalloc::python {

// It remembers which pages were readable, so it is for one short walk. It changes errno.
class CarefulReader {
 public:
  explicit CarefulReader(const PageMap& map) : map_(map) {}

  bool can_read(Address start, size_t bytes) {
    if (start < kPageBytes || start >= Address{1} << kAddressBits) return false;
    for (Address page = round_down(start, kPageBytes); page < start + bytes; page += kPageBytes) {
      if (!page_is_readable(page)) return false;
    }
    return true;
  }

  // Zero if it cannot be read.
  template <class T = Address>
  EPOCHALLOC_BENIGN_RACE T read(Address base, int offset) {
    T value = 0;
    if (can_read(base + offset, sizeof value)) {
      std::memcpy(&value, pointer_to(base + offset), sizeof value);
    }
    return value;
  }

 private:
  bool page_is_readable(Address page) {
    Address& known = known_[page / kPageBytes % std::size(known_)];
    if (known == page) return true;
    // A program may protect a page that lies wholly within one of its blocks, but no other.
    const Tag tag = map_.tag(page);
    if (tag.kind() == Tag::Kind::kSlab && class_of_bin(tag.bin()).bytes < kPageBytes) return true;
    // The kernel fetches the signal set before it rejects the operation, and so changes nothing.
    constexpr int kNoOperation = -1;
    syscall(SYS_rt_sigprocmask, kNoOperation, page, nullptr, sizeof(uint64_t));
    if (errno != EINVAL) return false;
    known = page;
    return true;
  }

  const PageMap& map_;
  Address known_[16] = {};
};

}  // namespace epochalloc::python
