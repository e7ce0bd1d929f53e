// Fallbacks for gVisor, whose /proc lacks many of the figures that Linux gives. `root` is put
// before every path. Nothing here allocates or changes errno.
#pragma once

#include <optional>
#include <string_view>

#include "alloc/base/relaxed.h"
#include "alloc/os/limit_policy.h"

namespace epochalloc {

// What /proc/self/statm says. All zeros without /proc.
struct ResidentSet {
  size_t bytes = 0;
  size_t file_bytes = 0;
  // gVisor counts mapped files in `bytes`, and leaves `file_bytes` at 0.
  bool is_gvisor = false;
};
ResidentSet read_resident_set(std::string_view root = {});

// The part of gVisor's resident set that is not anonymous. Only smaps has it, and reading that
// takes milliseconds, so the last value is reused to keep the reading within 1% of the time.
class GvisorFileBytes {
 public:
  // Thread-safe.
  size_t get(uint64_t (*now_ns)(), std::string_view root = {});

 private:
  std::atomic<uint64_t> next_reading_ns_{0};  // whoever advances it takes the reading
  Relaxed<size_t> bytes_;
};

// Inside gVisor, the container's memory limit shows as MemTotal. Returns none outside gVisor.
std::optional<MemoryUse> read_gvisor_sandbox(std::string_view root = {});

}  // namespace epochalloc
