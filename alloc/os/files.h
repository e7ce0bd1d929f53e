// Files, mostly small ones under /proc and /sys, read without allocating or changing errno.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace epochalloc {

// As much of the file as fits in `buffer`. Empty if it cannot be read.
std::string_view read_file(const char* path, std::span<char> buffer);

// Whether a file of any length contains `text`, which must be much shorter than `buffer`.
bool file_contains(const char* path, std::string_view text, std::span<char> buffer);

// A number in a file such as /proc/PID/stat, counted from 0 after the program's name if it has one.
// It is 0 if the file cannot be read.
uint64_t read_field(const char* path, int index);
inline constexpr int kStatThreads = 17;
inline constexpr int kStatStartTicks = 19;
inline constexpr int kStatStack = 25;
inline constexpr int kStatSignalMasks[] = {29, 30, 31};  // blocked, ignored and caught

// The kernel's figure for the process's anonymous resident memory. 0 without /proc.
size_t anonymous_resident_bytes();

}  // namespace epochalloc
