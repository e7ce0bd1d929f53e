// Files, mostly small ones under /proc and /sys, read without allocating or changing errno.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>

namespace epochalloc {

// As much of the file as fits in `buffer`. Empty if it cannot be read.
std::string_view read_file(const char* path, std::span<char> buffer);

// Whether a file of any length has `text` in it, which is far shorter than `buffer`.
bool file_contains(const char* path, std::string_view text, std::span<char> buffer);

// False also without /proc.
bool has_one_thread();

// The kernel's figure for the process's anonymous resident memory. 0 without /proc.
size_t anonymous_resident_bytes();

}  // namespace epochalloc
