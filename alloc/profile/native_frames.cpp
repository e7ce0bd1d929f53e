// Unwinds with libgcc, in a way that cannot deadlock. The libraries link a private copy of it,
// whose lookup of frames modules.cpp replaces with one that takes no lock, and so is safe in a
// forked child too. With a toolchain that has no libgcc, only the direct caller is recorded.
#include <unistd.h>
#include <unwind.h>

#include <algorithm>

#include "alloc/profile/call_stack.h"
#include "alloc/profile/modules.h"

namespace epochalloc::profile {
namespace {

constexpr int kMostSteps = 40;
constexpr std::string_view kRuntimeLibraries[] = {"/libc.so", "/libstdc++.so", "/libc++.so",
                                                  "/libc++abi.so", "/libc10.so"};

constinit char program_path[256] = {};  // written before any module can be found

bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

// False once there is no point in going on.
bool add_frame(CallStack& stack, Address return_address) {
  const Address call = return_address - 1;
  Module found;
  if (!find_module(call, found)) return false;
  const std::string_view path = *found.link->l_name != '\0' ? found.link->l_name : program_path;
  if (contains(path, "/libepochalloc")) return true;
  const bool in_library = std::ranges::any_of(
      kRuntimeLibraries, [&](std::string_view part) { return contains(path, part); });
  if (stack.has_room(in_library)) {
    stack.add({path, "", static_cast<uint32_t>(call - found.link->l_addr)}, in_library);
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
  if (readlink("/proc/self/exe", program_path, sizeof program_path - 1) <= 0) {
    std::ranges::copy("(program)", program_path);
  }
  prepare_modules();
}

bool is_program(std::string_view module) { return module == program_path; }

void add_native_frames(CallStack& stack, const void* caller) {
  if (!can_find_modules()) return;
  stack.native = true;
  unwind(stack);
  if (stack.depth == 0 && caller != nullptr) add_frame(stack, address_of(caller));
}

}  // namespace epochalloc::profile
