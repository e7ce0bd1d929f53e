#pragma once

#include <string_view>

#include "alloc/os/os.h"

namespace epochalloc {

// From the kernel's switches in `folder`, which is /sys/kernel/mm/transparent_hugepage. Each size
// of huge page may have a switch of its own, which overrides the general one. The mode is kAlways
// if pages of 2 MiB are given unasked, and kOnAdvice if advice gets pages of any size.
HugePageMode read_huge_page_mode(std::string_view folder);

}  // namespace epochalloc
