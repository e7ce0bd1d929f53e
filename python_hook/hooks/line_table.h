// From an instruction to its line. CPython's own function trusts the table, and may take a lock.
#pragma once

#include <cstdint>
#include <span>

namespace epochalloc::python {

// `instruction` counts two-byte code units. An instruction that has no line gets the one before.
inline int line_in_table_310(std::span<const uint8_t> table, int line, size_t instruction) {
  constexpr int8_t kNoLine = -128;
  size_t end_bytes = 0;
  for (size_t index = 0; index + 1 < table.size() && end_bytes <= 2 * instruction; index += 2) {
    end_bytes += table[index];
    const auto step = static_cast<int8_t>(table[index + 1]);
    if (step != kNoLine) line += step;
  }
  return line;
}

// From 3.11. Only the first byte of an entry has its top bit set.
inline int line_in_table(std::span<const uint8_t> table, int line, size_t instruction) {
  enum : unsigned { kOneLine = 10, kNoColumns = 13, kLongForm = 14 };
  size_t end = 0;
  for (size_t index = 0; index < table.size() && end <= instruction; ++index) {
    if ((table[index] & 0x80) == 0) continue;
    const unsigned form = table[index] >> 3 & 15;
    end += (table[index] & 7) + 1;
    if (form >= kOneLine && form < kNoColumns) line += static_cast<int>(form - kOneLine);
    if (form != kNoColumns && form != kLongForm) continue;
    unsigned number = 0;
    for (unsigned shift = 0; shift < 24 && ++index < table.size(); shift += 6) {
      number |= (table[index] & 63U) << shift;
      if ((table[index] & 64) == 0) break;
    }
    line += static_cast<int>(number >> 1) * ((number & 1) != 0 ? -1 : 1);
  }
  return line;
}

}  // namespace epochalloc::python
