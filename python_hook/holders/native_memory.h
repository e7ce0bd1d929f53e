// Follows pointers from objects through the memory of native code, such as a tensor's to its
// storage and its autograd graph. It knows no library's layout: a word that points at a live block
// is taken for a reference. A stale word can mislead it, so the nearest owner is asked first.
#pragma once

#include "python_hook/holders/unreached.h"

namespace epochalloc::holders {

class NativeMemory {
 public:
  NativeMemory(Forest& forest, const Unreached& unreached, bool serves_malloc);
  NativeMemory(const NativeMemory&) = delete;
  NativeMemory& operator=(const NativeMemory&) = delete;
  ~NativeMemory();

  // From the owners that the forest has gained since the last call, and those that they lead to.
  void spread();
  // Copies memory that may be unmapped, or become so at any moment. False if it cannot.
  bool copy(Address from, std::span<Address> words);

  // From a tensor to its storage's data.
  static constexpr uint8_t kNearby = 3;

 private:
  struct Block {
    Address start = 0;
    uint32_t bytes = 0;
    NodeId owner = kNoNode;
    uint8_t distance = 0;
    bool is_readable = false;  // without asking the kernel
    bool is_tensors = false;   // so its pointers into glibc's heap are worth their system calls
    bool leads_to_data = false;
    bool is_done = false;
  };

  template <class Filter>
  void sweep(Filter is_due);
  void scan_owner(NodeId owner);
  void scan_block(const Block& block);
  // False if `word` is no pointer to a block.
  bool follow(Address word, const Block& from);
  bool follow_foreign(Address word, Block next);
  bool is_text(Address start, BlockInfo block);
  bool is_known_object(Address start, size_t bytes) const;

  Forest& forest_;
  const Unreached& unreached_;
  Array<Block> blocks_;
  size_t owners_done_ = 0;
  size_t blocks_done_ = 0;
  bool serves_malloc_;
  int pipe_[2] = {-1, -1};
};

}  // namespace epochalloc::holders
