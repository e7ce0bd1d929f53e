#pragma once

#pragma GCC visibility push(hidden)
namespace epochalloc::process {

// Writes one line to standard error as the process comes near its memory limit, with what is
// growing. A kill may follow at once, and a container's log outlives its files.
void warn_if_near_limit();

}  // namespace epochalloc::process
#pragma GCC visibility pop
