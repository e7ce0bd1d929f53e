#include "python_hook/extension/interrupt.h"

#include <Python.h>
#include <dlfcn.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <initializer_list>

#include "alloc/base/relaxed.h"
#include "alloc/process/private_api.h"

namespace epochalloc::extension {
namespace {

// The thread state that holds the GIL. From 3.12 it is null unless that is the caller's.
using GetThread = PyThreadState* (*)();
constinit GetThread attached_thread = nullptr;
constinit Relaxed<bool> is_pending;

bool is_main_thread() { return syscall(SYS_gettid) == getpid(); }

// Another task may have taken over the thread by now, so the core is asked again.
int raise_if_over(void* /*unused*/) {
  is_pending.set(false);
  if (epochalloc_private_fail_if_over_limit() == 0) return 0;
  PyErr_SetString(PyExc_MemoryError, "the message has passed its memory limit");
  return -1;
}

// It runs inside malloc. Only the main thread runs pending calls. Any other gets an asynchronous
// exception, which takes the GIL to set and is raised in whatever runs next, so it is not for a
// thread on which another task could receive it.
int interrupt(int shares_thread) {
  if (Py_IsInitialized() == 0) return 1;
  if (is_main_thread()) {
    if (!is_pending.exchange(true) && Py_AddPendingCall(raise_if_over, nullptr) != 0)
      is_pending.set(false);
    return 1;
  }
  PyThreadState* own = PyGILState_GetThisThreadState();
  if (shares_thread != 0 || own == nullptr || attached_thread == nullptr) return 1;
  if (attached_thread() != own) return 0;
  if (epochalloc_private_fail_if_over_limit() != 0) {
    PyThreadState_SetAsyncExc(PyThread_get_thread_ident(), PyExc_MemoryError);
  }
  return 1;
}

void withdraw() {
  if (Py_IsInitialized() == 0 || is_main_thread() || attached_thread == nullptr) return;
  PyThreadState* own = PyGILState_GetThisThreadState();
  if (own != nullptr && attached_thread() == own)
    PyThreadState_SetAsyncExc(PyThread_get_thread_ident(), nullptr);
}

}  // namespace

void prepare_interrupts() {
  for (const char* name : {"PyThreadState_GetUnchecked", "_PyThreadState_UncheckedGet"}) {
    if (attached_thread != nullptr) break;
    attached_thread = reinterpret_cast<GetThread>(dlsym(RTLD_DEFAULT, name));
    dlerror();  // the host's next call must not see our failure
  }
  epochalloc_private_set_interrupt(interrupt, withdraw);
}

}  // namespace epochalloc::extension
