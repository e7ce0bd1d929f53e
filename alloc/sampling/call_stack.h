// The frames of the calling thread, as found from inside an allocation.
#pragma once

#include "alloc/format/snapshot.h"

namespace epochalloc::records {

// Its text is borrowed from the running code, or from `scratch`.
struct CallStack {
  struct Entry {
    std::string_view file;
    std::string_view function;
    uint32_t position = 0;
  };

  Entry frames[kMostFrames];
  uint8_t depth = 0;
  uint8_t site = 0;
  bool has_site = false;
  bool native = false;
  bool importing = false;
  char scratch[512];

  // However deep a library's own calls go, there stays room for the program's.
  bool has_room(bool in_library) const {
    return depth < (in_library && !has_site ? kMostFrames - 4 : kMostFrames);
  }
  void add(Entry frame, bool in_library) {
    if (!in_library && !has_site) {
      site = depth;
      has_site = true;
    }
    frames[depth++] = frame;
  }
};

// Adds an interpreter's frames, if the thread has any. It runs inside malloc, on any thread, so it
// may not allocate, lock or fault. With `detect_imports` it may set `importing` instead.
using FrameReader = void (*)(CallStack& stack, bool detect_imports);

// Takes the loader's lock, so it is for start-up. Until it has run, no native frames are found.
void prepare_native_frames();
// Takes no lock. `caller` is the return address of the allocation function.
void add_native_frames(CallStack& stack, const void* caller);
// Puts the native frames that lie between malloc and the interpreter before a Python stack's own.
void add_native_callees(CallStack& stack, Address interpreter_code);

}  // namespace epochalloc::records
