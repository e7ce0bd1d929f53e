// Sets the hooks before main(), so a preloaded interpreter uses the heap from its first object.
// CPython replaces them at startup if the user chose an allocator with PYTHONMALLOC or -X dev.
#include "alloc/process/entry.h"
#include "alloc/process/observer.h"
#include "python_hook/hooks/arena_hook.h"
#include "python_hook/hooks/install.h"

namespace epochalloc::python {
namespace {

constinit std::optional<CPython> hooked;

// Whether CPython replaced the object hooks. Asking it could take its locks, so this uses stats.
bool has_lost_objects(const epochalloc_stats& stats) {
  constexpr uint64_t kFewerThanAnyInterpreterBytes = 256 * kKiB;
  return hooked && hooked->is_initialized() &&
         (pymalloc_is_in() ||
          stats.domain_live_bytes[EPOCHALLOC_DOMAIN_PYTHON] < kFewerThanAnyInterpreterBytes);
}

[[gnu::constructor]] void hook_python_at_start() {
  if (!process::is_primary() || !process::enabled()) return;
  const std::optional<CPython> python = CPython::find();
  // If Python is already running, this library was loaded by dlopen, perhaps without the GIL.
  if (!python || python->is_initialized()) return;

  install(*python, EPOCHALLOC_PYTHON_ARENA);
  install(*python, EPOCHALLOC_PYTHON_RAW);
  install(*python, EPOCHALLOC_PYTHON_OBJECTS);
  hooked = python;
  process::set_hook_check(has_lost_objects);
}

}  // namespace
}  // namespace epochalloc::python
