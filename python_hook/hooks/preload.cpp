// Sets the hooks before main(), so that a preloaded interpreter is on the heap from its first
// object. CPython replaces them as it starts if the user chose an allocator, with PYTHONMALLOC or
// -X dev.
#include "alloc/api/entry.h"
#include "python_hook/hooks/install.h"

namespace epochalloc::python {
namespace {

[[gnu::constructor]] void hook_python_at_start() {
  if (!process::is_primary() || !process::enabled()) return;
  const std::optional<CPython> python = CPython::find();
  // A running interpreter means that this library came by dlopen, perhaps without the GIL.
  if (!python || python->is_initialized()) return;

  install(*python, EPOCHALLOC_PYTHON_ARENA);
  install(*python, EPOCHALLOC_PYTHON_RAW);
  install(*python, EPOCHALLOC_PYTHON_OBJECTS);
}

}  // namespace
}  // namespace epochalloc::python
