#include "python_hook/hooks/install.h"

#include "alloc/process/entry.h"
#include "python_hook/hooks/arena_hook.h"
#include "python_hook/hooks/block_hooks.h"
#include "python_hook/hooks/frames.h"

namespace epochalloc::python {
namespace {

// Small enough that pymalloc would serve it from an arena, and not pass it to the RAW domain.
constexpr size_t kProbeBytes = 32;
constexpr size_t kFrameChunkBytes = 16 << 10;

// Reading the allocator back is not enough: the hooks still serve when a tracer wraps them.
bool serves(const CPython& python, PyDomain domain) {
  if (domain != kRaw && pymalloc_is_in() && !has_block_hooks(python, domain)) return false;
  const BlockAllocator current = python.allocator(domain);
  void* block = current.malloc(current.context, kProbeBytes);
  const bool ours = epochalloc_domain_of(block) == EPOCHALLOC_DOMAIN_PYTHON;
  current.free(current.context, block);
  return ours;
}

bool serves_arenas(const CPython& python) {
  const ArenaAllocator current = python.arena_allocator();
  void* block = current.allocate(current.context, kFrameChunkBytes);
  if (block == nullptr) return false;
  const bool ours = epochalloc_domain_of(block) == EPOCHALLOC_DOMAIN_PYTHON;
  current.free(current.context, block, kFrameChunkBytes);
  return ours;
}

bool is_active(const CPython& python, epochalloc_python_hook hook) {
  switch (hook) {
    case EPOCHALLOC_PYTHON_OBJECTS:
      return !python.is_free_threaded() && serves(python, kMem) && serves(python, kObject);
    case EPOCHALLOC_PYTHON_RAW:
      return serves(python, kRaw);
    case EPOCHALLOC_PYTHON_ARENA:
      return serves_arenas(python);
  }
  return false;
}

// Why the hook cannot be set now, or null. Only a plain allocator is replaced: a wrapper puts back
// what it wrapped when it stops, and that allocator would then be handed our blocks.
const char* obstacle(const CPython& python, epochalloc_python_hook hook) {
  constexpr const char* kWrapped =
      "a debug hook, a memory tracer or another allocator is set in CPython";
  if (!process::enabled()) return "EPOCHALLOC_DISABLE is set";
  // This holds back the arena hook too: once pymalloc has our arenas, object hooks cannot be set.
  if (python.is_tracemalloc_tracing()) return "tracemalloc is tracing";
  // After a restart resets the hooks, CPython passes their blocks to free(), which must be ours.
  if (hook != EPOCHALLOC_PYTHON_ARENA && python.may_forget_hooks() &&
      epochalloc_serves_malloc() == 0) {
    return "this program embeds Python and may restart it, so epochalloc has to be its malloc";
  }
  switch (hook) {
    case EPOCHALLOC_PYTHON_OBJECTS:
      if (python.is_free_threaded()) {
        return "a free-threaded build collects cycles only in its own allocator's memory";
      }
      if (!python.has_plain_allocator(kMem) || !python.has_plain_allocator(kObject)) {
        return kWrapped;
      }
      return pymalloc_is_in() ? "pymalloc already keeps objects in arenas of epochalloc's"
                              : nullptr;
    case EPOCHALLOC_PYTHON_RAW:
      return python.has_plain_allocator(kRaw) ? nullptr : kWrapped;
    case EPOCHALLOC_PYTHON_ARENA:
      return python.has_plain_arena_allocator() ? nullptr
                                                : "another arena allocator is set in CPython";
  }
  return "there is no such hook";
}

std::optional<CPython> find_running() {
  std::optional<CPython> python = CPython::find();
  return python && python->is_initialized() ? python : std::nullopt;
}

// Null if the hook is active.
const char* why_off(epochalloc_python_hook hook) {
  const std::optional<CPython> python = find_running();
  if (!python) return "no CPython 3.10 or later is running in this process";
  if (is_active(*python, hook)) return nullptr;
  const char* reason = obstacle(*python, hook);
  return reason != nullptr ? reason : "it has not been installed in this interpreter";
}

}  // namespace

void install(const CPython& python, epochalloc_python_hook hook) {
  // The frame reader also attributes tensors and mallocs, so it is needed even if the hook is off.
  register_frame_reader(python);
  if (obstacle(python, hook) != nullptr) return;
  switch (hook) {
    case EPOCHALLOC_PYTHON_OBJECTS:
      // A running pymalloc may take new arenas to resize an old block. Those must not be ours.
      if (python.is_initialized() && !keep_pymalloc_out()) return;
      set_block_hooks(python, kMem);
      set_block_hooks(python, kObject);
      return;
    case EPOCHALLOC_PYTHON_RAW:
      set_block_hooks(python, kRaw);
      return;
    case EPOCHALLOC_PYTHON_ARENA:
      set_arena_hook(python);
      return;
  }
}

}  // namespace epochalloc::python

int epochalloc_python_active(epochalloc_python_hook hook, const char** reason) noexcept {
  const char* why = epochalloc::python::why_off(hook);
  if (reason != nullptr) *reason = why;
  return why == nullptr;
}

int epochalloc_python_install(epochalloc_python_hook hook, const char** reason) noexcept {
  if (const auto python = epochalloc::python::find_running()) {
    epochalloc::python::install(*python, hook);
  }
  return epochalloc_python_active(hook, reason);
}
