// Parses what a process has published, in any version of the format.
#pragma once

#include "alloc/format/snapshot.h"

namespace epochalloc::records {

enum class Fault : uint8_t { kNone, kForeign, kOtherVersion, kCutOff, kDamaged };

// Copies the newest whole snapshot in `file`, which may hold anything, to `slot`. If this succeeds,
// every count, index and string in it is in bounds.
Fault read_published(std::span<const char> file, Slot& slot);

}  // namespace epochalloc::records
