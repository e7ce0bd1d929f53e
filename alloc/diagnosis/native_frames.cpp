// Unwinds with libgcc, in a way that cannot deadlock. The libraries link a private copy of it, with
// which no program can register frames, so its registration lock is never taken. Modules are found
// with _dl_find_object, which unlike dl_iterate_phdr takes none of the loader's locks, and so is
// safe in a forked child too. Where libgcc would use the latter, only the direct caller is
// recorded.
#include <dlfcn.h>
#include <link.h>
#include <unistd.h>
#include <unwind.h>

#include <algorithm>
#include <atomic>

#include "alloc/diagnosis/call_stack.h"

namespace epochalloc::diagnosis {
namespace {

constexpr int kMostSteps = 40;
constexpr std::string_view kLibraries[] = {"/libc.so", "/libstdc++.so", "/libc++.so",
                                           "/libc++abi.so", "/libc10.so"};

// struct dl_find_object, which older headers lack.
struct FoundObject {
  uint64_t flags;
  void* start;
  void* end;
  const link_map* module;
  uint64_t rest[12];
};
using FindObject = int (*)(void* address, FoundObject* result);

constinit std::atomic<FindObject> find_object{nullptr};
constinit char program_path[256] = {};  // written before `find_object`

bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

// False once there is no point in going on.
bool add_frame(CallStack& stack, Address return_address) {
  const Address call = return_address - 1;
  FoundObject found;
  if (find_object.load()(pointer_to(call), &found) != 0) return false;
  const std::string_view path = *found.module->l_name != '\0' ? found.module->l_name : program_path;
  if (contains(path, "/libepochalloc")) return true;
  const bool in_library =
      std::ranges::any_of(kLibraries, [&](std::string_view part) { return contains(path, part); });
  if (stack.has_room(in_library)) {
    stack.add({path, "", static_cast<uint32_t>(call - found.module->l_addr)}, in_library);
  }
  return stack.depth < kMostFrames;
}

#if defined(EPOCHALLOC_UNWINDER_IS_LOCK_FREE)
void unwind(CallStack& stack) {
  struct Walk {
    CallStack& stack;
    int steps;
  } walk{stack, 0};
  _Unwind_Backtrace(
      [](_Unwind_Context* context, void* argument) {
        Walk& state = *static_cast<Walk*>(argument);
        const bool more =
            add_frame(state.stack, _Unwind_GetIP(context)) && ++state.steps < kMostSteps;
        return more ? _URC_NO_REASON : _URC_END_OF_STACK;
      },
      &walk);
}
#else
void unwind(CallStack& /*stack*/) {}
#endif

}  // namespace

void prepare_native_frames() {
  const auto found = reinterpret_cast<FindObject>(dlsym(RTLD_DEFAULT, "_dl_find_object"));
  // The host's next dlerror() must not see our failure.
  if (found == nullptr) dlerror();
  if (readlink("/proc/self/exe", program_path, sizeof program_path - 1) <= 0) {
    std::ranges::copy("(program)", program_path);
  }
  find_object.store(found);
}

bool is_program(std::string_view module) { return module == program_path; }

void add_native_frames(CallStack& stack, const void* caller) {
  if (find_object.load() == nullptr) return;
  stack.native = true;
  unwind(stack);
  if (stack.depth == 0 && caller != nullptr) add_frame(stack, address_of(caller));
}

}  // namespace epochalloc::diagnosis
