// epochalloc for programs that link LibTorch. Link the CMake target epochalloc::torch.
#pragma once

#include <epochalloc/torch.h>

#include <string_view>

namespace c10 {
struct Allocator;
}  // namespace c10

namespace epochalloc::torch {

struct Installation {
  // allocator() is torch's CPU allocator, so tensors made by operators are on epochalloc.
  bool allocator = false;
  // c10::alloc_cpu is taken over, so storage that bypasses that allocator is on epochalloc too.
  bool takeover = false;
  // Why one of the two is off; empty if both are on. Static text.
  std::string_view reason;
};

// Puts torch's CPU tensors on epochalloc. Idempotent; tensors that exist stay valid. Like
// c10::SetCPUAllocator, call it before other threads use torch.
Installation install();

// Serves blocks under the torch domain and reports them to torch's profiler. Never destroyed.
c10::Allocator* allocator();

}  // namespace epochalloc::torch
