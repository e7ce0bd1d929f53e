// How much of a process's resident memory is its own, and how much it shares.
#pragma once

#include <sys/types.h>

#include <cstdint>

namespace epochalloc {

struct Footprint {
  uint64_t private_bytes = 0;       // USS
  uint64_t proportional_bytes = 0;  // PSS
};

// Of this process if `pid` is 0. All zeros if it cannot be read. It allocates nothing.
//
// The kernel's own figures cost 10 ms for each GiB, during which the process can map nothing. So
// those of a large one are estimated from a bounded number of its pages.
Footprint measure_footprint(pid_t pid);

}  // namespace epochalloc
