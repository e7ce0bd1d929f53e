// Start-up of the preload library, which is in use from the first instruction of its host.
#include "alloc/process/private_api.h"
#include "alloc/process/runtime.h"
#include "alloc/process/system_malloc.h"

namespace epochalloc::process {
namespace {

[[gnu::constructor]] void start() {
  if (!is_primary()) return;
  find_system_malloc();
  // The first barrier registers the process, which takes milliseconds once it has a second thread.
  if (enabled()) os.barrier_all_threads();
}

}  // namespace
}  // namespace epochalloc::process

// A program that was built with a sanitizer may inherit the preload. The sanitizer has to see every
// block, so the heap stands aside. AddressSanitizer then need not insist on coming first.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
// NOLINTBEGIN(bugprone-reserved-identifier): the sanitizers' own names
extern "C" {

[[gnu::weak]] void __asan_init();
[[gnu::weak]] void __lsan_init();
[[gnu::weak]] void __tsan_init();

EPOCHALLOC_API const char* __asan_default_options() { return "verify_asan_link_order=0"; }

int epochalloc_private_has_sanitizer() noexcept {
  return &__asan_init != nullptr || &__lsan_init != nullptr || &__tsan_init != nullptr ? 1 : 0;
}
}
// NOLINTEND(bugprone-reserved-identifier)
#endif
