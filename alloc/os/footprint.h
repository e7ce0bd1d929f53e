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
// The kernel's exact figures take 10 ms per GiB to compute, and block the process's mmap calls
// meanwhile. So for a large process they are estimated from a sample of its pages.
Footprint measure_footprint(pid_t pid);

}  // namespace epochalloc
