#pragma once

#include <cstdint>

namespace epochalloc::python {

// Returns the end of what it wrote, which is at most four bytes.
inline char* put_utf8(char* out, uint32_t character) {
  // Python stands these in for the bytes of a path that are not UTF-8.
  if (character < 0x80 || (character >= 0xdc80 && character <= 0xdcff)) {
    *out++ = static_cast<char>(character);
    return out;
  }
  const int more = character < 0x800 ? 1 : (character < 0x10000 ? 2 : 3);
  *out++ = static_cast<char>(0xff80 >> more | character >> 6 * more);
  for (int index = more; index-- > 0;) {
    *out++ = static_cast<char>(0x80 | (character >> 6 * index & 63));
  }
  return out;
}

}  // namespace epochalloc::python
