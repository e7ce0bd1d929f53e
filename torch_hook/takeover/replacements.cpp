#include "torch_hook/takeover/replacements.h"

#include <atomic>
#include <bit>
#include <cerrno>
#include <cstdlib>

#include "alloc/process/message_limit.h"

namespace epochalloc::takeover {
namespace {

constexpr size_t kTensorAlignment = 64;

// Switches of libc10's that make alloc_cpu do more than allocate. While one is on, it does the job.
constexpr const char* kSwitchNames[] = {"FLAGS_caffe2_cpu_allocator_do_zero_fill",
                                        "FLAGS_caffe2_cpu_allocator_do_junk_fill",
                                        "FLAGS_caffe2_cpu_numa_enabled"};

// Each is set once. `original_alloc` is set last, and publishes the others.
constinit std::atomic<void*> switches[std::size(kSwitchNames)] = {};
constinit std::atomic<void*> original_free{nullptr};
constinit std::atomic<void*> original_alloc{nullptr};
constinit std::atomic<bool> serving{false};

// A thread that comes second may have read a symbol that the first has already redirected.
void set_once(std::atomic<void*>& cell, void* value) {
  void* unset = nullptr;
  cell.compare_exchange_strong(unset, value);
}

bool should_serve() {
  if (!serving.load(std::memory_order_acquire)) return false;
  bool any_on = false;
  for (const auto& cell : switches) {
    const auto* on = static_cast<const bool*>(cell.load(std::memory_order_relaxed));
    any_on |= on && *on;
  }
  return !any_on;
}

// In the preload library the replacements are called with no installation before them. RTLD_NEXT
// would miss a libc10 that Python has loaded locally, hence the search.
void adopt_interposed_c10() {
  if (original_alloc.load(std::memory_order_acquire)) return;
  const C10Search c10 = find_c10();
  if (c10.count == 0) return;
  remember_originals(c10.first);
  if (process::enabled() && calls_through_slots(c10.first)) start_serving();
}

void* try_allocate(size_t size, size_t alignment) {
  if (size == 0 || !should_serve()) return nullptr;
  return process::allocate_aligned(Domain::kTorch, size, alignment);
}

[[gnu::noinline]] void* allocate_slowly(size_t size) {
  if (!serving.load(std::memory_order_acquire)) {
    adopt_interposed_c10();
    if (void* block = try_allocate(size, kTensorAlignment)) return block;
  }
  // The original gives null for size 0, and throws torch's own error when it fails as well.
  auto* original = reinterpret_cast<void* (*)(size_t)>(original_alloc.load());
  // After a refusal it has to fail, and another malloc would have served the tensor.
  if (epochalloc_serves_malloc() == 0 && process::message_limit::take_refusal_of_tensor())
    size = PTRDIFF_MAX / 2;
  return original ? original(size) : nullptr;
}

// Never plain free: some builds of libc10 have a private heap.
void free_foreign(void* block) {
  adopt_interposed_c10();
  if (auto* original = reinterpret_cast<void (*)(void*)>(original_free.load())) original(block);
}

}  // namespace

C10Search find_c10() {
  C10Search found;
  for_each_object([&](const dl_phdr_info& info) {
    const ElfObject object(info);
    if (!object.contains(&serving) && object.definition(kAllocCpu) && object.definition(kFreeCpu)) {
      if (found.count++ == 0) found.first = object;
    }
    return true;
  });
  return found;
}

bool calls_through_slots(const ElfObject& c10) {
  return c10.imports(kAllocCpu) && c10.imports(kFreeCpu);
}

void remember_originals(const ElfObject& c10) {
  for (size_t i = 0; i < std::size(kSwitchNames); ++i)
    set_once(switches[i], c10.definition(kSwitchNames[i]));
  set_once(original_free, c10.definition(kFreeCpu));
  set_once(original_alloc, c10.definition(kAllocCpu));
}

void start_serving() { serving.store(true, std::memory_order_release); }

void* alloc_cpu(size_t size) {
  void* block = try_allocate(size, kTensorAlignment);
  return block ? block : allocate_slowly(size);
}

void free_cpu(void* block) { process::deallocate<Domain::kTorch>(block, free_foreign); }

int c10_posix_memalign(void** block, size_t alignment, size_t size) {
  void* ours = std::has_single_bit(alignment) ? try_allocate(size, alignment) : nullptr;
  if (!ours && process::message_limit::take_refusal_of_tensor()) return ENOMEM;
  if (!ours) return posix_memalign(block, alignment, size);
  *block = ours;
  return 0;
}

void c10_free(void* block) { process::deallocate<Domain::kTorch>(block, std::free); }

}  // namespace epochalloc::takeover
