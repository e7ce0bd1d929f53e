// Compiled in the program that links epochalloc::torch, since c10::Allocator has no stable ABI.
// It therefore keeps to C++17, and reaches the heap through the C interface alone.
#include <c10/core/CPUAllocator.h>
#include <c10/core/alignment.h>
#include <c10/core/impl/alloc_cpu.h>

#include <epochalloc/torch.hpp>

namespace epochalloc::torch {
namespace {

void release(void* block) {
  if (block == nullptr) return;
  c10::profiledCPUMemoryReporter().Delete(block);
  // raw_deallocate may also pass blocks that torch's own allocator made before installation.
  if (epochalloc_domain_of(block) == EPOCHALLOC_DOMAIN_FOREIGN) {
    c10::free_cpu(block);
  } else {
    epochalloc_free(block);
  }
}

void* acquire(size_t bytes) {
  if (bytes != 0 && epochalloc_enabled() != 0) {
    if (void* block = epochalloc_allocate(EPOCHALLOC_DOMAIN_TORCH, bytes, c10::gAlignment))
      return block;
  }
  // c10::alloc_cpu returns null for 0 bytes, and throws the exact error that callers expect.
  try {
    return c10::alloc_cpu(bytes);
  } catch (const c10::Error&) {
    c10::profiledCPUMemoryReporter().OutOfMemory(bytes);
    throw;
  }
}

class Allocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    void* block = acquire(bytes);
    // c10's raw_allocate requires the DataPtr's data and context to be the same pointer.
    c10::DataPtr owner(block, block, &release, c10::Device(c10::DeviceType::CPU));
    c10::profiledCPUMemoryReporter().New(block, bytes);
    return owner;
  }

  c10::DeleterFnPtr raw_deleter() const override { return &release; }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

}  // namespace

c10::Allocator* allocator() {
  // Static tensors are freed during exit, after any destructor of ours would have run.
  static auto* const instance = new Allocator;
  return instance;
}

Installation install() {
  Installation result;
  const char* reason = "";
  result.takeover = epochalloc_torch_install(&reason) != 0;
  result.reason = reason;
  if (epochalloc_enabled() == 0) return result;

  c10::SetCPUAllocator(allocator());
  result.allocator = c10::GetCPUAllocator() == allocator();
  if (!result.allocator) result.reason = "a CPU allocator of higher priority is registered";
  return result;
}

}  // namespace epochalloc::torch
