// Where each CPython keeps its frames. These offsets are private to CPython but fixed within a
// minor version, and are those of the default 64-bit build. Any other build gets no Python frames.
#pragma once

#include <cstdint>

namespace epochalloc::python {

struct FrameLayout {
  static constexpr int16_t kNone = -1;

  int16_t minor_version;
  int16_t thread_frame;  // in PyThreadState: the frame, or up to 3.12 the _PyCFrame
  int16_t cframe_frame;
  int16_t frame_code;
  int16_t frame_previous;
  int16_t frame_instruction;  // a pointer, or in 3.10 an index
  int16_t code_instructions;
  int16_t code_file;
  int16_t code_name;  // qualified, from 3.11
  int16_t code_first_line;
  int16_t code_line_table;
  int16_t ascii_text;  // the size of PyASCIIObject
  int16_t wide_text;   // the size of PyCompactUnicodeObject
};

inline constexpr FrameLayout kFrameLayouts[] = {
    {10, 24, FrameLayout::kNone, 32, 24, 96, FrameLayout::kNone, 104, 112, 40, 120, 48, 72},
    {11, 56, 8, 32, 48, 56, 184, 112, 128, 72, 136, 48, 72},
    {12, 56, 0, 0, 8, 56, 192, 112, 128, 68, 136, 40, 56},
    {13, 72, FrameLayout::kNone, 0, 8, 56, 200, 112, 128, 68, 136, 40, 56},
    {14, 72, FrameLayout::kNone, 0, 8, 56, 208, 112, 128, 68, 136, 40, 56},
    {15, 72, FrameLayout::kNone, 0, 8, 56, 208, 112, 128, 68, 136, 40, 56},
};

// The same in all of them.
inline constexpr int kObjectType = 8;
inline constexpr int kObjectLength = 16;
inline constexpr int kBytesContents = 32;
inline constexpr int kStringState = 32;
inline constexpr unsigned kStringKindShift = 2;
inline constexpr uint32_t kStringIsCompact = 0x20;
inline constexpr uint32_t kStringIsAscii = 0x40;

}  // namespace epochalloc::python
