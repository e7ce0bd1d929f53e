#include "alloc/profile/text.h"

#include <algorithm>
#include <cstdarg>
#include <cstdio>

namespace epochalloc::profile {

Size::Size(double bytes) : text_{} {
  constexpr const char* kUnits[] = {"B", "KiB", "MiB", "GiB", "TiB"};
  double amount = std::min(bytes < 0 ? -bytes : bytes, 1e18);
  size_t unit = 0;
  for (; amount >= 1024 && unit + 1 < std::size(kUnits); ++unit) amount /= 1024;
  // In GiB, one decimal would hide the growth of 100 MiB.
  const unsigned parts = unit < 3 ? 10 : 1000;
  const auto rounded = static_cast<unsigned long>((2 * parts * amount + 1) / 2);
  Text text(text_);
  text.add("%s%lu", bytes < 0 ? "-" : "", rounded / parts);
  if (unit != 0) text.add(".%0*lu", unit < 3 ? 1 : 3, rounded % parts);
  text.add(" %s", kUnits[unit]);
}

void Text::add(const char* format, ...) {
  const std::span room = buffer_.subspan(std::min(length_, buffer_.size()));
  va_list arguments;
  va_start(arguments, format);
  // NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): the line above initialises it.
  const int length = std::vsnprintf(room.data(), room.size(), format, arguments);
  va_end(arguments);
  length_ += static_cast<size_t>(std::max(length, 0));
}

void Text::put(char character) {
  if (++length_ >= buffer_.size()) return;
  buffer_[length_ - 1] = character;
  buffer_[length_] = '\0';
}

void Text::add_printable(std::string_view text) {
  unsigned char before = 0;
  for (const unsigned char byte : text) {
    const bool is_control = byte < ' ' || byte == 0x7f || (before == 0xc2 && byte < 0xa0);
    put(is_control ? '?' : static_cast<char>(byte));
    before = byte;
  }
}

void Text::add_json_string(std::string_view text) {
  put('"');
  for (const unsigned char byte : text) {
    if (byte < ' ' || byte == '"' || byte == '\\') {
      add("\\u%04x", byte);
    } else {
      put(static_cast<char>(byte));
    }
  }
  put('"');
}

}  // namespace epochalloc::profile
