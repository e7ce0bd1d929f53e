#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <string_view>

namespace epochalloc {

struct Mebibytes {
  uint64_t bytes;
};

// Joins texts and numbers without allocating. What does not fit is left out.
template <size_t Capacity>
class FixedText {
 public:
  explicit FixedText(const auto&... parts) { add(parts...); }

  void add(const auto&... parts) { (append(parts), ...); }
  const char* c_str() const { return text_; }

 private:
  void append(std::string_view part) {
    length_ =
        std::copy_n(part.data(), std::min(part.size(), Capacity - 1 - length_), text_ + length_) -
        text_;
  }
  void append(uint64_t number) {
    char digits[20];
    append({digits, std::to_chars(digits, std::end(digits), number).ptr});
  }
  void append(Mebibytes size) {
    add(size.bytes >> 20, ".", (size.bytes & 0xfffff) * 10 >> 20, " MiB");
  }

  char text_[Capacity] = {};
  size_t length_ = 0;
};

}  // namespace epochalloc
