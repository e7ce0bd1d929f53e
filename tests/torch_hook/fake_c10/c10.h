#pragma once

#include <cstddef>

namespace c10 {

void* alloc_cpu(size_t size);
void free_cpu(void* block);

}  // namespace c10
