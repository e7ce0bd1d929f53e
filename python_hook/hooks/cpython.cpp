#include "python_hook/hooks/cpython.h"

#include <dlfcn.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <string_view>

namespace epochalloc::python {
namespace {

template <typename Function>
bool resolve(const char* name, Function*& function) {
  function = reinterpret_cast<Function*>(find_symbol(name));
  return function != nullptr;
}

const void* library_of(const void* address) {
  Dl_info info;
  return dladdr(address, &info) != 0 ? info.dli_fbase : nullptr;
}

// Prefers /proc/self/exe, because workers often overwrite argv[0] with a process title.
bool program_is_python() {
  char path[PATH_MAX] = {};
  const bool known = readlink("/proc/self/exe", path, sizeof path - 1) > 0;
  return std::string_view(basename(known ? path : program_invocation_name)).starts_with("python");
}

}  // namespace

uintptr_t find_symbol(const char* name) {
  void* symbol = dlsym(RTLD_DEFAULT, name);
  // The host's next dlerror() must not see our failure.
  if (symbol == nullptr) dlerror();
  return reinterpret_cast<uintptr_t>(symbol);
}

std::optional<CPython> CPython::find() {
  const char* (*get_version)() = nullptr;
  if (!resolve("Py_GetVersion", get_version)) return std::nullopt;
  const char* version = get_version();
  if (std::strncmp(version, "3.", 2) != 0) return std::nullopt;

  CPython python;
  python.minor_version_ = std::strtol(version + 2, nullptr, 10);
  if (python.minor_version_ < 10 || !resolve("PyMem_GetAllocator", python.get_allocator_) ||
      !resolve("PyMem_SetAllocator", python.set_allocator_) ||
      !resolve("PyObject_GetArenaAllocator", python.get_arena_allocator_) ||
      !resolve("PyObject_SetArenaAllocator", python.set_arena_allocator_) ||
      !resolve("Py_IsInitialized", python.is_initialized_)) {
    return std::nullopt;
  }
  if (python.minor_version_ >= 15 && resolve("Py_IsFinalizing", python.is_finalizing_)) {
    resolve("PyInterpreterState_Main", python.main_interpreter_);
  }
  // Py_DECREF calls this function in free-threaded builds, and no other build has it.
  void (*merge_refcount)() = nullptr;
  python.free_threaded_ =
      python.minor_version_ >= 13 && resolve("_Py_MergeZeroLocalRefcount", merge_refcount);
  return python;
}

// From 3.15, Py_IsInitialized() is false until `site` has run, but `site` is what starts us.
bool CPython::is_initialized() const {
  return is_initialized_() != 0 ||
         (main_interpreter_ != nullptr && main_interpreter_() != nullptr && is_finalizing_() == 0);
}

BlockAllocator CPython::allocator(PyDomain domain) const {
  BlockAllocator result{};
  get_allocator_(domain, &result);
  return result;
}

ArenaAllocator CPython::arena_allocator() const {
  ArenaAllocator result{};
  get_arena_allocator_(&result);
  return result;
}

void CPython::set_allocator(PyDomain domain, BlockAllocator allocator) const {
  set_allocator_(domain, &allocator);
}

void CPython::set_arena_allocator(ArenaAllocator allocator) const {
  set_arena_allocator_(&allocator);
}

// The debug hooks and tracemalloc are also CPython's code, but unlike plain ones have a context.
bool CPython::has_plain_allocator(PyDomain domain) const {
  const BlockAllocator current = allocator(domain);
  return current.context == nullptr && contains(reinterpret_cast<const void*>(current.free));
}

bool CPython::has_plain_arena_allocator() const {
  const ArenaAllocator current = arena_allocator();
  return current.context == nullptr && contains(reinterpret_cast<const void*>(current.free));
}

// Importing tracemalloc to ask would initialise it, which fails in a restarted interpreter.
bool CPython::is_tracemalloc_tracing() const {
  constexpr int kNotTracing = -2;
  int (*untrack)(unsigned domain, uintptr_t block) = nullptr;
  return is_initialized() && allocator(kRaw).context != nullptr &&
         resolve("PyTraceMalloc_Untrack", untrack) && untrack(0, 0) != kNotTracing;
}

bool CPython::may_forget_hooks() const { return minor_version_ >= 12 && !program_is_python(); }

bool CPython::contains(const void* function) const {
  return library_of(function) == library_of(reinterpret_cast<const void*>(get_allocator_));
}

}  // namespace epochalloc::python
