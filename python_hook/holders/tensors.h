#pragma once

#include "python_hook/holders/native_memory.h"

namespace epochalloc::holders {

// The size of a tensor's own elements, which in a view is less than its storage's. None if its
// layout is not recognised.
std::optional<size_t> bytes_in_tensor(NativeMemory& memory, Address tensor);

}  // namespace epochalloc::holders
