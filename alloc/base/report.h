// Messages on standard error. Nothing here allocates.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <string_view>

namespace epochalloc {

using TextParts = std::initializer_list<std::string_view>;

// Joins `parts` into one line with its newline, cut to `capacity`, and returns its length. Control
// characters become '?', so that a user's text cannot drive a terminal.
size_t format_line(TextParts parts, char* line, size_t capacity);

// Writes one line, with the prefix "epochalloc: ".
void warn(TextParts parts);

// Stops the process over a misused pointer, since going on would corrupt the heap.
[[noreturn, gnu::cold]] void stop_on_misuse(std::string_view what, const void* block);
[[noreturn, gnu::cold]] void stop_on_broken_invariant(const char* what, const char* file, int line);
// Called after a long wait for a lock. If the process is aborting, the lock's holder may be stuck
// in a SIGABRT handler that allocates, so this aborts again with the handler removed.
void finish_stopping();

}  // namespace epochalloc
