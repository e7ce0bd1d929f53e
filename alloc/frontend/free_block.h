#pragma once

#include <cstddef>

namespace epochalloc {

// A free block on its way between an arena and the program, linked through its first word.
struct [[gnu::may_alias]] FreeBlock {
  FreeBlock* next;
};

struct BlockChain {
  FreeBlock* first = nullptr;
  size_t count = 0;
};

}  // namespace epochalloc
