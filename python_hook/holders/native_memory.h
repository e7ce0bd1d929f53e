// Follows pointers from Python objects through native memory, such as from a tensor to its storage
// and autograd graph. It knows no library's layout, and treats any word that points at a live block
// as a reference. Stale words can mislead it, so the owner nearest to a block claims it first.
#pragma once

#include "python_hook/holders/unreached.h"

namespace epochalloc::holders {

class NativeMemory {
 public:
  NativeMemory(Forest& forest, const Unreached& unreached, bool serves_malloc);
  NativeMemory(const NativeMemory&) = delete;
  NativeMemory& operator=(const NativeMemory&) = delete;
  ~NativeMemory();

  // Scans from the native owners added since the last call, and from any that those lead to.
  void spread();
  // Copies memory that may be unmapped, or become so at any moment. False if it cannot.
  bool copy(Address from, std::span<Address> words);

  // The number of pointers from a tensor object to its storage's data.
  static constexpr uint8_t kNearby = 3;

 private:
  struct Block {
    Address start = 0;
    uint32_t bytes = 0;
    NodeId owner = kNoNode;
    uint8_t distance = 0;
    bool is_readable = false;  // without asking the kernel
    bool is_tensors = false;   // reached from a tensor, so pointers into glibc's heap are followed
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
