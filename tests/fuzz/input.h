// What the libFuzzer targets share.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <span>

namespace epochalloc::test {

// A fuzzer's bytes as a series of choices. After the last byte, every choice is 0.
class Input {
 public:
  Input(const uint8_t* data, size_t size) : rest_(data, size) {}

  bool empty() const { return rest_.empty(); }

  // A number below `limit`, from as few bytes as can express it.
  size_t choose(size_t limit) {
    size_t number = 0;
    for (size_t range = limit - 1; range != 0 && !empty(); range >>= 8) {
      number = number << 8 | rest_.front();
      rest_ = rest_.subspan(1);
    }
    return number % limit;
  }

 private:
  std::span<const uint8_t> rest_;
};

// libFuzzer saves the input of a run that aborts.
inline void require(bool condition, const char* promise) {
  if (condition) return;
  std::fprintf(stderr, "broken promise: %s\n", promise);
  std::abort();
}

}  // namespace epochalloc::test
