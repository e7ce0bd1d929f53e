#include "alloc/os/lines.h"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <utility>

#include "alloc/base/keep_errno.h"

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

// libc's wrappers are cancellation points, and hosts interpose them with code that allocates.
uintptr_t parse_address(std::string_view text) {
  uintptr_t value = 0;
  std::from_chars(text.data(), text.data() + text.size(), value, 16);
  return value;
}

Lines::Lines(const char* path, std::span<char> buffer)
    : buffer_(buffer), unread_(buffer.data(), 0) {
  const KeepErrno keep;
  descriptor_ = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

Lines::~Lines() {
  const KeepErrno keep;
  if (descriptor_ >= 0) syscall(SYS_close, descriptor_);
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
  const KeepErrno keep;
  if (descriptor_ < 0) return false;
  const size_t kept = unread_.size();
  std::memmove(buffer_.data(), unread_.data(), kept);
  const long got = syscall(SYS_read, descriptor_, buffer_.data() + kept, buffer_.size() - kept);
  unread_ = {buffer_.data(), kept + static_cast<size_t>(std::max(got, 0L))};
  return got > 0;
}

}  // namespace epochalloc
