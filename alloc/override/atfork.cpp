// Puts the heap's fork handlers ahead of all others, so that its locks are the last taken and the
// first dropped. Other handlers allocate, and some wait for threads that do. A constructor would
// be too late: the program's own libraries start before a preloaded one.
#include <cerrno>

#include "alloc/override/backend.h"

using Handler = void (*)();

// What pthread_atfork calls.
extern "C" EPOCHALLOC_API int __register_atfork(Handler prepare, Handler parent, Handler child,
                                                void* library) {
  epochalloc_private_watch_forks();
  auto* next = epochalloc::backend::next_function<int(Handler, Handler, Handler, void*)>(
      "__register_atfork");
  return next != nullptr ? next(prepare, parent, child, library) : ENOSYS;
}
