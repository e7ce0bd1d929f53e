// The thread that releases the cache once the program goes quiet. It exists only while the heap is
// awake, because any thread has side effects: Python warns at fork, and unshare(2) fails.
#pragma once

namespace epochalloc::process {

// Wakes the heap, and starts the thread, if that is safe from `caller`. Never call it from free or
// from a fork handler: libc may hold the locks that starting a thread needs.
void start_idle_thread(const void* caller);

// Ends the thread and puts the heap to rest, if it is awake. No thread starts until
// allow_idle_thread().
void forbid_idle_thread();
void allow_idle_thread(bool in_forked_child);

// The loader allocates while its tables of thread-local storage are half updated. Creating a thread
// reads them, and so may a library's use of a thread-local variable.
bool is_in_loader(const void* code);

// Records the process, so that a child that bypassed the fork handlers can be told from it.
void init_idle_thread();

}  // namespace epochalloc::process
