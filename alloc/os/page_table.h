// Reads /proc/PID/pagemap. Unlike reading smaps, this holds the process's mmap lock only briefly.
#pragma once

#include <span>

#include "alloc/base/layout.h"
#include "alloc/os/descriptor.h"

namespace epochalloc {

// Unlike the frame number, these bits are shown without privilege.
struct PageEntry {
  bool is_present() const { return (bits >> 63) != 0; }
  bool is_private() const { return is_present() && (bits >> 56 & 1) != 0; }
  bool is_shared() const { return is_present() && !is_private(); }

  uint64_t bits = 0;
};

class PageTable {
 public:
  explicit PageTable(const char* path = "/proc/self/pagemap") : file_(path, O_RDONLY) {}

  static size_t page_bytes() { return static_cast<size_t>(getpagesize()); }

  bool is_open() const { return file_.is_open(); }
  // Fills `entries` for the pages from `start`, and returns the part that could be read.
  std::span<PageEntry> read(Address start, std::span<PageEntry> entries) const {
    const long got = syscall(SYS_pread64, file_.number(), entries.data(), entries.size_bytes(),
                             start / page_bytes() * sizeof(PageEntry));
    return entries.first(got > 0 ? static_cast<size_t>(got) / sizeof(PageEntry) : 0);
  }
  PageEntry at(Address address) const {
    PageEntry entry;
    read(address, {&entry, 1});
    return entry;
  }

 private:
  Descriptor file_;
};

}  // namespace epochalloc
