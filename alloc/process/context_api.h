// Between the core and the Python extension, for labels that follow a task. Not for programs.
//
// The extension keeps a tuple of marks in a context variable, the newest last. A mark is an object
// whose first word, while its epoch is open, is a serial number above its message's index and a
// byte of label. Afterwards it is 0.
#pragma once

#include <epochalloc/epochalloc.h>

#include "alloc/heap/open_epochs.h"

namespace epochalloc {

inline constexpr int kMarkSerialShift = 8 + OpenEpochs::kMessageBits;
inline uint64_t serial_of_mark(uint64_t mark) { return mark >> kMarkSerialShift; }
inline size_t message_of_mark(uint64_t mark) {
  return (mark >> 8) % (1 << OpenEpochs::kMessageBits);
}
inline uint64_t with_message_of(uint64_t mark, const epochalloc_epoch& epoch) {
  return mark ^ (message_of_mark(mark) ^ OpenEpochs::message_of(epoch.opaque[1])) << 8;
}

}  // namespace epochalloc

extern "C" {

struct epochalloc_private_marks {
  void* (*this_thread)();  // PyGILState_GetThisThreadState
  const void* context;     // the one that the calling thread is in
  const void* variable;
  int64_t variable_hash;
  const void* mark_type;
  int object_bytes;  // the size of PyObject
  int tuple_bytes;   // where a tuple's items begin
};

// From now on samples take their labels from the marks, provided that the calling thread's newest
// reads as `expected`. Returns whether it did. Null stops that.
EPOCHALLOC_API int epochalloc_private_follow_marks(const epochalloc_private_marks* marks,
                                                   uint64_t expected) noexcept;
// Begins an epoch that has a mark. With `shares_thread`, its label applies only where the mark is.
EPOCHALLOC_API epochalloc_epoch epochalloc_private_epoch_begin_marked(
    epochalloc_label label, int shares_thread, uint64_t limit_bytes) noexcept;
// Several pieces of work go on in the epoch at once, so it has no limit and no exact cost.
EPOCHALLOC_API void epochalloc_private_epoch_share(const epochalloc_epoch* epoch) noexcept;
// An open mark has taken a new label, which its samples are to take too.
EPOCHALLOC_API void epochalloc_private_mark_renamed(uint64_t mark) noexcept;
}
