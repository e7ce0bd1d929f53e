// Takes apart the text files of /proc and /sys, without allocating or changing errno.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "alloc/os/descriptor.h"

namespace epochalloc {

// Returns the text before the first `separator`, and removes both from the front of `text`.
std::string_view take_field(std::string_view& text, char separator);

// Decimal digits and nothing else.
std::optional<uint64_t> parse_count(std::string_view text);

// Converts a figure such as "    8 kB" to bytes. 0 if it is malformed.
uint64_t parse_kib(std::string_view text);

// Hexadecimal, as in /proc/PID/maps. 0 if it is not.
uintptr_t parse_address(std::string_view text);

// Reads a file of any length a line at a time. An unreadable file yields no lines.
class Lines {
 public:
  Lines(const char* path, std::span<char> buffer)
      : file_(path, O_RDONLY | O_NONBLOCK), buffer_(buffer), unread_(buffer.data(), 0) {}

  // Valid until the next call. Lines that do not fit the buffer are passed over.
  std::optional<std::string_view> next();

 private:
  bool read_more();

  Descriptor file_;
  std::span<char> buffer_;
  std::string_view unread_;
};

// For each name, the sum of the lines such as "Name:   8 kB".
template <size_t Count>
std::array<uint64_t, Count> sum_fields(const char* path, const std::string_view (&names)[Count]) {
  std::array<uint64_t, Count> bytes{};
  char buffer[256];
  with_files([&] {
    Lines lines(path, buffer);
    while (auto line = lines.next()) {
      const auto* name = std::ranges::find(names, take_field(*line, ':'));
      if (name != std::end(names)) bytes[name - names] += parse_kib(*line);
    }
  });
  return bytes;
}

}  // namespace epochalloc
