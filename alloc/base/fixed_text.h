#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <string_view>

namespace epochalloc {

// Joins texts and numbers without allocating. What does not fit is left out.
template <size_t Capacity>
class FixedText {
 public:
  explicit FixedText(const auto&... parts) { (add(parts), ...); }

  void add(std::string_view part) {
    length_ =
        std::copy_n(part.data(), std::min(part.size(), Capacity - 1 - length_), text_ + length_) -
        text_;
  }
  void add(uint64_t number) {
    char digits[20];
    add({digits, std::to_chars(digits, std::end(digits), number).ptr});
  }
  const char* c_str() const { return text_; }

 private:
  char text_[Capacity] = {};
  size_t length_ = 0;
};

}  // namespace epochalloc
