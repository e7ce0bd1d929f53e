// For tests of the process's own heap, whose settings and threads belong to the whole process.
#pragma once

#include <gmock/gmock.h>

#include <cerrno>
#include <epochalloc/epochalloc.hpp>
#include <functional>
#include <string>
#include <vector>

#include "alloc/base/layout.h"
#include "tests/alloc/support/blocks.h"

// Runs the rest of the test in a new process, with these "NAME=value" entries in its environment.
#define IN_NEW_PROCESS(...) \
  if (!::epochalloc::test::is_new_process()) return ::epochalloc::test::pass_anew({__VA_ARGS__})

namespace epochalloc::test {

using Strings = std::vector<std::string>;

struct Outcome {
  int status;          // as from waitpid
  std::string output;  // standard output and error together
};

// The program inherits no EPOCHALLOC_ variable, and is killed if it hangs.
Outcome run(const Strings& arguments, const Strings& environment = {});
Outcome rerun_this_test(const Strings& environment);
// For a long test, whose time depends on the machine's load: it has not hung so far.
void note_progress();
bool is_new_process();
void pass_anew(const Strings& environment);

// Whether `body` returns in a forked child without failing the test.
bool passes_in_child(const std::function<void()>& body);

// Whether the condition comes true within a limit that only a broken heap reaches.
bool eventually(const std::function<bool()>& condition);

// The errno that a call left, provided that it returned null.
inline int error_of(void* result) { return result == nullptr ? std::exchange(errno, 0) : -1; }

size_t thread_count();
size_t mapping_count();
// A figure from /proc/self/status, such as "RssAnon".
size_t status_bytes(const std::string& name);

// From here on these calls fail with `error`, in this thread and those that it starts.
void refuse_system_calls(const std::vector<long>& numbers, int error);
// From here on any call by this thread but exit_group kills the process.
void forbid_system_calls();

Blocks make_many(size_t total_bytes, size_t size);
void free_all(const Blocks& blocks);
// One epoch that fills `total_bytes` of blocks and frees them.
void serve(size_t total_bytes, size_t size = 1000);
// Serves messages until their working set is kept warm.
void warm_up(size_t total_bytes = 8 * kMiB);

}  // namespace epochalloc::test
