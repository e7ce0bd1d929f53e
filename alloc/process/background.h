// The thread that is the timer of the release rule, and does the chores that are too
// slow for malloc. Any thread has side effects: Python warns at fork, and unshare(2) fails. So it
// exists only while the heap is awake, or someone could ask for holders. The file thread starts
// and ends with it.
#pragma once

#include <pthread.h>

#pragma GCC visibility push(hidden)
namespace epochalloc::process::background {

// Wakes the heap, and starts the thread, if that is safe from `caller`. Never call it from a fork
// handler, or to free a block that libc could own: libc may hold the locks that a new thread needs.
void start(const void* caller);
// The same, and has the thread look for chores at once.
void request_chores(const void* caller);
// False if threads are turned off or refused. Chores then fall to whoever finds them.
bool is_available();
// Whether it should be started only to hear questions, as after a fork.
bool lacks_listener();
// It inherits the caller's signal mask, and is detached unless `joinable` is given. False if that
// fails.
bool create_thread(void* (*work)(void*), pthread_t* joinable = nullptr);

// Ends the thread and puts the heap to rest, if it is awake. No thread starts until allow().
// A caller that has `interrupted` the heap, from a signal handler, leaves the heap as it is.
void forbid(bool interrupted = false);
void allow(bool in_forked_child);

// The loader allocates while its tables of thread-local storage are half updated. Creating a thread
// reads them, and so may a library's use of a thread-local variable.
bool is_in_loader(const void* code);

// False in a child that bypassed the fork handlers, as that of vfork does.
bool is_own_process();
// Records the process, so that a child that bypassed the fork handlers can be told from it.
void init();

}  // namespace epochalloc::process::background
#pragma GCC visibility pop
