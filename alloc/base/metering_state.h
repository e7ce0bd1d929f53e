#pragma once

#include <cstddef>
#include <cstdint>

namespace epochalloc {

// One thread's part in process/meter.h. Its heap stores this, and never reads it.
struct MeteringState {
  int64_t metered_bytes = 0;  // the thread's live bytes at the meter's last look
  size_t refused_tensor_bytes = 0;
  uint32_t message = 0;         // the one that was running then
  bool is_overdue = false;      // its message is over the limit, and could not yet be interrupted
  bool is_interrupted = false;  // an error may be waiting for the interpreter to raise it
};

}  // namespace epochalloc
