// Helpers that avoid writing to untouched pages, since a write would make them resident.
#pragma once

#include <cstring>

#include "alloc/base/layout.h"

namespace epochalloc {

inline bool is_filled(const char* start, size_t bytes, char value) {
  return bytes == 0 || (*start == value && std::memcmp(start, start + 1, bytes - 1) == 0);
}

// Whether a page is all zeros. Reading a page that is not resident does not make it resident.
inline bool is_blank(const char* start) { return is_filled(start, kPageBytes, 0); }

// Like memcpy, but skips each 4 KiB that is all zeros in both the source and the target.
inline void copy_sparsely(void* target, const void* source, size_t bytes) {
  auto* to = static_cast<char*>(target);
  const auto* from = static_cast<const char*>(source);
  size_t copied = 0;
  for (size_t offset = 0; offset + kPageBytes <= bytes; offset += kPageBytes) {
    if (!is_blank(from + offset) || !is_blank(to + offset)) continue;
    std::memcpy(to + copied, from + copied, offset - copied);
    copied = offset + kPageBytes;
  }
  std::memcpy(to + copied, from + copied, bytes - copied);
}

}  // namespace epochalloc
