// Forked workers end with _exit, which runs no destructor. A snapshot file should be left only by
// a process that was killed.
#include <sys/syscall.h>
#include <unistd.h>

#include "alloc/override/backend.h"

namespace {

// Found at start-up, because _exit is called where the loader's lock may not be taken.
void (*next_exit)(int) = nullptr;

[[gnu::constructor]] void find_next_exit() {
  next_exit = epochalloc::backend::next_function<void(int)>("_exit");
}

}  // namespace

extern "C" EPOCHALLOC_API void _exit(int status) {
  epochalloc_private_exiting();
  if (next_exit != nullptr) next_exit(status);
  while (true) syscall(SYS_exit_group, status);
}
