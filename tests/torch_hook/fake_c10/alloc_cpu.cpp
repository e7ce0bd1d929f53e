// A stand-in for libc10, to be linked in ways that the installed torch is not.
#include <cstdlib>
#include <cstring>
#include <stdexcept>

#include "c10.h"

bool FLAGS_caffe2_cpu_allocator_do_junk_fill = false;
int original_frees = 0;

namespace {

#ifdef PRIVATE_HEAP
// Like the mimalloc inside aarch64 wheels: free would abort on its blocks, and it on any other.
alignas(64) char heap[1 << 16];
size_t used = 0;

void* take(size_t size) {
  if (size > sizeof heap - used) return nullptr;
  void* block = heap + used;
  used += (size + 63) / 64 * 64;
  return block;
}

void give_back(const void* block) {
  if (block < heap || block >= heap + sizeof heap) std::abort();
}
#else
void* take(size_t size) {
  void* block = nullptr;
  return posix_memalign(&block, 64, size) == 0 ? block : nullptr;
}

void give_back(void* block) { std::free(block); }
#endif

}  // namespace

void* c10::alloc_cpu(size_t size) {
  if (size == 0) return nullptr;
  void* block = take(size);
  if (!block) throw std::length_error("DefaultCPUAllocator: can't allocate memory");
  return FLAGS_caffe2_cpu_allocator_do_junk_fill ? std::memset(block, 0x7F, size) : block;
}

void c10::free_cpu(void* block) {
  if (!block) return;
  __atomic_fetch_add(&original_frees, 1, __ATOMIC_RELAXED);
  give_back(block);
}
