// The thread that opens files on behalf of the background thread, in a descriptor table of its own.
//
// A program with one thread may close a descriptor and expect open() to return that number, or call
// dup2() on it. A file that was opened behind its back would take the number, and we would then
// read, write or close the program's file. The background thread cannot leave the program's table
// itself: it logs to standard error, starts a thread that runs Python, and runs others' hooks.
#pragma once

#include <sys/types.h>

#include <type_traits>

#pragma GCC visibility push(hidden)
namespace epochalloc::file_thread {

// The thread's body, which returns after stop().
void* serve(void* /*unused*/);
// For a short-lived thread of ours: it gets a private table too, with a copy of standard error. A
// thread that it started would inherit that table. It must not be the last thread to end, which
// flushes the program's files.
void leave_table();
// Has with_files() hand over the calling thread's work, until stop().
void become_client();
bool is_client();
// Only the program's own threads may add a descriptor to its table.
bool is_programs_thread();
// Returns the ID of the thread, which the kernel may count for a moment longer.
pid_t stop();
void forget_in_child();
void hand_over(void (*work)(void*), void* argument);

}  // namespace epochalloc::file_thread
#pragma GCC visibility pop

namespace epochalloc {

// Returns work(), which may open files. It must not use the program's descriptors, so it cannot
// log.
template <class Work>
auto with_files(Work work) {
  if (!file_thread::is_client()) return work();
  const auto hand_over = []<class Job>(Job job) {
    file_thread::hand_over([](void* argument) { (*static_cast<Job*>(argument))(); }, &job);
  };
  if constexpr (std::is_void_v<decltype(work())>) {
    hand_over(work);
  } else {
    decltype(work()) result{};
    hand_over([&] { result = work(); });
    return result;
  }
}

}  // namespace epochalloc
