#include "alloc/os/lines.h"

#include <charconv>
#include <cstring>
#include <utility>

namespace epochalloc {

std::string_view take_field(std::string_view& text, char separator) {
  const std::string_view field(text.data(), std::min(text.find(separator), text.size()));
  text.remove_prefix(std::min(field.size() + 1, text.size()));
  return field;
}

std::optional<uint64_t> parse_count(std::string_view text) {
  uint64_t count = 0;
  const char* const end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, count);
  if (error != std::errc{} || stop != end) return std::nullopt;
  return count;
}

uint64_t parse_kib(std::string_view text) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  return parse_count(take_field(text, ' ')).value_or(0) << 10;
}

uintptr_t parse_address(std::string_view text) {
  uintptr_t value = 0;
  std::from_chars(text.data(), text.data() + text.size(), value, 16);
  return value;
}

std::optional<std::string_view> Lines::next() {
  bool too_long = false;
  while (true) {
    if (unread_.find('\n') != std::string_view::npos) {
      const std::string_view line = take_field(unread_, '\n');
      if (!std::exchange(too_long, false)) return line;
    } else if (unread_.size() == buffer_.size()) {
      too_long = true;
      unread_.remove_suffix(unread_.size());
    } else if (!read_more()) {
      const std::string_view last = take_field(unread_, '\n');
      return last.empty() || too_long ? std::nullopt : std::optional(last);
    }
  }
}

bool Lines::read_more() {
  const size_t kept = unread_.size();
  std::memmove(buffer_.data(), unread_.data(), kept);
  const size_t got = file_.read(buffer_.subspan(kept));
  unread_ = {buffer_.data(), kept + got};
  return got > 0;
}

}  // namespace epochalloc
