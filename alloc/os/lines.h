// Takes apart the text files of /proc and /sys, without allocating or changing errno.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace epochalloc {

// Removes the text up to the first `separator`, and that too, and returns the text.
std::string_view take_field(std::string_view& text, char separator);

// Decimal digits and nothing else.
std::optional<uint64_t> parse_count(std::string_view text);

// Hexadecimal, as in /proc/PID/maps. 0 if it is not.
uintptr_t parse_address(std::string_view text);

// A file of any length, a line at a time. One that cannot be read has no lines.
class Lines {
 public:
  Lines(const char* path, std::span<char> buffer);
  Lines(const Lines&) = delete;
  Lines& operator=(const Lines&) = delete;
  ~Lines();

  // Valid until the next call. Lines that do not fit the buffer are passed over.
  std::optional<std::string_view> next();

 private:
  bool read_more();

  long descriptor_ = -1;
  std::span<char> buffer_;
  std::string_view unread_;
};

}  // namespace epochalloc
