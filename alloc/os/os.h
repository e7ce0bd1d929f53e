// Everything the heap asks of the kernel. Tests derive from it to fail calls or drive the clock.
#pragma once

#include "alloc/base/layout.h"
#include "alloc/base/relaxed.h"

namespace epochalloc {

// Memory calls go through libc, never round it: UCX and others hook them there to keep pinned
// buffers valid. No method changes errno.
class Os {
 public:
  virtual size_t page_bytes();
  virtual uint64_t now_ns();
  // CPU time. Unlike now_ns(), each is a system call.
  virtual uint64_t thread_cpu_ns();
  virtual uint64_t process_cpu_ns();
  virtual void sleep_ns(uint64_t duration_ns);

  // Inaccessible address space that starts on a chunk, with huge pages off. 0 on failure.
  virtual Address reserve(size_t bytes);
  // Makes reserved space readable and writable.
  virtual bool commit(Extent extent);
  // Zeroed memory outside the regions. 0 on failure.
  virtual Address map(size_t bytes);
  virtual void unmap(Extent extent);
  // Resizes a mapping that map() or move_out() made, wherever there is room. 0 on failure.
  virtual Address remap(Extent extent, size_t bytes);
  // Moves the pages to a new mapping, and leaves the extent mapped and zero. 0 on failure.
  virtual Address move_out(Extent extent);
  virtual bool address_space_is_limited();

  // Gives the pages back. Only after success do they read as zero.
  virtual bool release(Extent extent);
  // Faults the pages in with one call, where the kernel can.
  virtual bool populate(Extent extent);
  // Faults in one page as the program would, by writing a zero to it.
  virtual void touch(Address page);

  virtual bool has_huge_pages();
  virtual void advise_huge(Extent extent, bool wanted);
  // Splits the huge page that holds `page`, so that releasing part of it really frees that part.
  virtual void split_huge(Address page);
  // For pages that are to leave other than through a pool, which knows where its huge pages are.
  void end_huge_pages(Extent extent);

  // Runs a memory barrier on every thread of the process. False if the kernel refuses.
  virtual bool barrier_all_threads();

 private:
  enum class Answer : uint8_t { kUnknown, kYes, kNo };

  Relaxed<Answer> host_has_huge_pages_;
  Relaxed<Answer> can_populate_;
};

// True unless the kernel says that nothing is mapped there.
bool is_mapped(Address address);

}  // namespace epochalloc
