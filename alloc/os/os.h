// Everything the heap asks of the kernel. Tests derive from it to fail calls or drive the clock.
#pragma once

#include "alloc/base/layout.h"
#include "alloc/base/relaxed.h"

namespace epochalloc {

// When the kernel gives transparent huge pages.
enum class HugePageMode : uint8_t { kNever, kOnAdvice, kAlways };

// What probe() found in a page. Probing maps an untouched page, so next time it is kBlank.
enum class Content : uint8_t { kUntouched, kBlank, kData };

// Unmapping, remapping and releasing go through libc, where UCX and others hook them to keep pinned
// buffers valid. New mappings use a raw system call. No method changes errno.
class Os {
 public:
  virtual size_t page_bytes();
  virtual uint64_t now_ns();
  virtual void sleep_ns(uint64_t duration_ns);

  // Inaccessible address space that starts on a chunk, with huge pages off. 0 on failure.
  virtual Address reserve(size_t bytes);
  // Makes reserved space readable and writable.
  virtual bool commit(Extent extent);
  // Zeroed memory for records, with huge pages off. 0 on failure.
  virtual Address map(size_t bytes);
  // Zeroed memory for one block, with the host's default for huge pages. 0 on failure.
  virtual Address map_block(size_t bytes, size_t alignment);
  virtual void unmap(Extent extent);
  // Resizes a mapping, wherever there is room. 0 on failure.
  virtual Address remap(Extent extent, size_t bytes);
  // The lower of ulimit -v and ulimit -d; SIZE_MAX if neither is set.
  virtual size_t address_space_limit();

  // Gives the pages back. Only after success do they read as zero.
  virtual bool release(Extent extent);
  // Faults in one page as the program would, by writing a zero to it.
  virtual void touch(Address page);
  // Reads a few words of the page. It is safe on any address, mapped or not.
  virtual Content probe(Address page);

  virtual HugePageMode huge_page_mode();
  virtual void advise_huge(Extent extent, bool wanted);
  // Splits the huge page that holds `page`, so that releasing part of it really frees that part.
  virtual void split_huge(Address page);
  // Turns off and splits the huge pages of a range that is released without the pool's bookkeeping.
  void end_huge_pages(Extent extent);

  // Runs a memory barrier on every thread of the process. False if the kernel refuses.
  virtual bool barrier_all_threads();

 private:
  static constexpr uint8_t kUnread = UINT8_MAX;
  Relaxed<uint8_t> host_mode_{kUnread};
};

// True unless the kernel says that nothing is mapped there.
bool is_mapped(Address address);

}  // namespace epochalloc
