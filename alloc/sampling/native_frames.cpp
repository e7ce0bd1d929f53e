// Unwinds with libgcc, in a way that cannot deadlock. The libraries link a private copy of it,
// whose lookup of frames modules.cpp replaces with one that takes no lock, and so is safe in a
// forked child too. With a toolchain that has no libgcc, only the direct caller is recorded.
#include <unistd.h>
#include <unwind.h>

#include <algorithm>

#include "alloc/sampling/call_stack.h"
#include "alloc/sampling/modules.h"

namespace epochalloc::records {
namespace {

constexpr int kMostSteps = 40;
constexpr size_t kMostCallees = 6;
constexpr std::string_view kRuntimeLibraries[] = {"/libc.so",      "/libstdc++.so", "/libc++.so",
                                                  "/libc++abi.so", "/libc10.so",    "/libffi",
                                                  "/_ctypes."};

constinit char program_path[256] = {};  // written before any module can be found

bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

bool is_runtime(std::string_view path) {
  return std::ranges::any_of(kRuntimeLibraries, [&](auto part) { return contains(path, part); });
}

// Calls `visit(frame)` for the call before `return_address`, unless that is in epochalloc. False
// once there is no point in going on, as at the module that has `last_code`.
template <class Visit>
bool visit_frame(Address return_address, Address last_code, Visit visit) {
  const Address call = return_address - 1;
  Module found;
  if (!find_module(call, found)) return false;
  if (address_of(found.start) <= last_code && last_code < address_of(found.end)) return false;
  const std::string_view path = *found.link->l_name != '\0' ? found.link->l_name : program_path;
  return contains(path, "/libepochalloc") ||
         visit(CallStack::Entry{path, "", static_cast<uint32_t>(call - found.link->l_addr)});
}

template <class Visit>
void unwind([[maybe_unused]] Address last_code, [[maybe_unused]] Visit visit) {
#if defined(EPOCHALLOC_UNWINDER_IS_LOCK_FREE)
  auto step = [&, steps = 0](Address return_address) mutable {
    return visit_frame(return_address, last_code, visit) && ++steps < kMostSteps;
  };
  _Unwind_Backtrace(
      [](_Unwind_Context* context, void* argument) {
        const bool more = (*static_cast<decltype(step)*>(argument))(_Unwind_GetIP(context));
        return more ? _URC_NO_REASON : _URC_END_OF_STACK;
      },
      &step);
#endif
}

}  // namespace

void prepare_native_frames() {
  if (readlink("/proc/self/exe", program_path, sizeof program_path - 1) <= 0) {
    std::ranges::copy("(program)", program_path);
  }
  prepare_modules();
}

void add_native_frames(CallStack& stack, const void* caller) {
  if (!can_find_modules()) return;
  stack.native = true;
  const auto add = [&](CallStack::Entry frame) {
    if (stack.has_room(is_runtime(frame.file))) stack.add(frame, is_runtime(frame.file));
    return stack.depth < kMostFrames;
  };
  unwind(0, add);
  if (stack.depth == 0 && caller != nullptr) visit_frame(address_of(caller), 0, add);
}

// Room comes from the libraries' Python frames but the innermost, and then from the site's callers.
void add_native_callees(CallStack& stack, Address interpreter_code) {
  if (!can_find_modules()) return;
  CallStack::Entry frames[kMostFrames];
  size_t depth = 0;
  unwind(interpreter_code, [&](CallStack::Entry frame) {
    if (!is_runtime(frame.file)) frames[depth++] = frame;
    return depth < kMostCallees;
  });
  if (depth == 0) return;
  const size_t inner = std::min<size_t>(stack.site, kMostFrames - depth - 4);
  std::copy_n(stack.frames, inner, frames + depth);
  const size_t site = depth + inner;
  const size_t outer = std::min<size_t>(stack.depth - stack.site, kMostFrames - site);
  std::copy_n(stack.frames + stack.site, outer, frames + site);
  std::ranges::copy(frames, stack.frames);
  stack.site = static_cast<uint8_t>(site);
  stack.depth = static_cast<uint8_t>(site + outer);
}

}  // namespace epochalloc::records
