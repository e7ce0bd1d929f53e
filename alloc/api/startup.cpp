// Start-up of the preload library, which is in use from the first instruction of its host.
#include "alloc/api/runtime.h"
#include "alloc/api/system_malloc.h"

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
