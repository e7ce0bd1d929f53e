// Late installation: points everything that refers to libc10's allocation functions at ours.
#include <dlfcn.h>
#include <epochalloc/torch.h>

#include <atomic>
#include <climits>
#include <cstring>

#include "alloc/process/entry.h"
#include "torch_hook/takeover/elf_object.h"
#include "torch_hook/takeover/replacements.h"

namespace epochalloc::takeover {
namespace {

constinit std::atomic<bool> installed{false};

template <typename Function>
void* address_of(Function* function) {
  return reinterpret_cast<void*>(function);
}

// Keeps an object loaded permanently. dlopen also waits for a load in progress on another thread,
// during which the object is already listed but the loader may still write to its GOT slots.
bool pin(const char* path, const ElfObject& object) {
  void* handle = dlopen(*path != '\0' ? path : nullptr, RTLD_LAZY | RTLD_NOLOAD);
  link_map* map = nullptr;
  return handle && dlinfo(handle, RTLD_DI_LINKMAP, &map) == 0 && map->l_addr == object.base();
}

// Pins each object that `wanted` accepts, and passes it to `act` outside the loader's lock.
// Returns false as soon as one cannot be pinned or `act` does.
template <typename Wanted, typename Act>
bool for_each_pinned(Wanted wanted, Act act) {
  size_t next = 0;
  uint64_t unloads = 0;
  bool pinned = true;
  for (;;) {
    char path[PATH_MAX];
    ElfObject object;
    bool found = false;
    size_t position = 0;
    for_each_object([&](const dl_phdr_info& info) {
      // An unload shifts the list and may explain a failed pin, so the walk starts again.
      if (info.dlpi_subs != unloads) {
        unloads = info.dlpi_subs;
        next = 0;
        pinned = true;
      }
      if (position++ < next) return pinned;
      object = ElfObject(info);
      found = wanted(object);
      if (found) *stpncpy(path, info.dlpi_name, sizeof path - 1) = '\0';
      return !found;
    });
    if (!found) return pinned;
    next = position;
    pinned = pin(path, object);
    if (pinned && !act(object)) return false;
  }
}

bool redirect_c10(const ElfObject& c10) {
  remember_originals(c10);
  // Redirecting libc10's free also covers callers that copied a pointer to the original free_cpu.
  // If libc10 calls alloc_cpu directly, its posix_memalign is the only call that can be redirected.
  return c10.redirect_imports("free", address_of(c10_free)) &&
         (calls_through_slots(c10) ||
          c10.redirect_imports("posix_memalign", address_of(c10_posix_memalign))) &&
         // From here on the loader itself binds later libraries and lazy slots to the replacements.
         c10.redirect_definition(kFreeCpu, address_of(free_cpu)) &&
         c10.redirect_definition(kAllocCpu, address_of(alloc_cpu));
}

bool is_caller(const ElfObject& object) {
  return object.imports(kFreeCpu) || object.imports(kAllocCpu);
}

bool redirect_caller(const ElfObject& object) {
  return object.redirect_imports(kFreeCpu, address_of(free_cpu)) &&
         object.redirect_imports(kAllocCpu, address_of(alloc_cpu));
}

// Null on success, else the reason.
const char* install() {
  if (installed.load(std::memory_order_acquire)) return nullptr;
  if (!process::enabled()) return "EPOCHALLOC_DISABLE is set";
  const C10Search search = find_c10();
  if (search.count == 0) return "torch is not loaded";
  if (search.count > 1) return "more than one loaded library defines c10::alloc_cpu";

  const char* failure = "the system refused to let torch's symbol tables be rewritten";
  bool redirected = false;
  for_each_pinned(
      [&](const ElfObject& object) { return object.base() == search.first.base(); },
      [&](const ElfObject& c10) {
        if (calls_through_slots(c10) || (c10.imports("posix_memalign") && c10.imports("free"))) {
          redirected = redirect_c10(c10);
        } else {
          failure = "this build of torch binds c10::alloc_cpu to a private heap";
        }
        return false;
      });
  if (!redirected || !for_each_pinned(is_caller, redirect_caller)) return failure;

  start_serving();
  installed.store(true, std::memory_order_release);
  return nullptr;
}

}  // namespace
}  // namespace epochalloc::takeover

int epochalloc_torch_install(const char** reason) noexcept {
  const char* failure = epochalloc::takeover::install();
  if (failure && reason) *reason = failure;
  return failure ? 0 : 1;
}
