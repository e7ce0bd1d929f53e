// Text in a fixed buffer, for a library that has no C++ runtime. Not for use inside malloc.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace epochalloc::profile {

// "12.3 MiB", with a point whatever the host's locale.
class Size {
 public:
  explicit Size(double bytes);
  explicit Size(int64_t bytes) : Size(static_cast<double>(bytes)) {}
  explicit Size(uint64_t bytes) : Size(static_cast<double>(bytes)) {}
  const char* text() const { return text_; }

 private:
  char text_[32];
};

// Always terminated. What does not fit is dropped, but still counted.
class Text {
 public:
  explicit Text(std::span<char> buffer) : buffer_(buffer) { add("%s", ""); }

  [[gnu::format(printf, 2, 3)]] void add(const char* format, ...);
  // Control characters become '?', so that a user's text cannot drive a terminal.
  void add_printable(std::string_view text);
  void add_json_string(std::string_view text);

  size_t wanted_bytes() const { return length_ + 1; }

 private:
  void put(char character);

  std::span<char> buffer_;
  size_t length_ = 0;
};

}  // namespace epochalloc::profile
