// gVisor's /proc leaves out much of what Linux's has, so there the same figures come from
// elsewhere. `root` is put before every path. Nothing here allocates or changes errno.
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

// The part of gVisor's resident set that is not anonymous. Only smaps has it, which takes
// milliseconds to read, so a figure is repeated while reading has had a hundredth of the time.
class GvisorFileBytes {
 public:
  // For any thread.
  size_t get(uint64_t (*now_ns)(), std::string_view root = {});

 private:
  std::atomic<uint64_t> next_reading_ns_{0};  // whoever advances it takes the reading
  Relaxed<size_t> bytes_;
};

// The host holds the whole sandbox to the container's limit, which shows inside as the size of its
// memory. None outside gVisor.
std::optional<MemoryUse> read_gvisor_sandbox(std::string_view root = {});

}  // namespace epochalloc
