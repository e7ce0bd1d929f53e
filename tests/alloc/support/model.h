// Runs operations on a heap and on a plain map of its blocks, and fails the test if they differ.
#pragma once

#include <functional>
#include <map>

#include "tests/alloc/support/test_heap.h"

namespace epochalloc::test {

class Model {
 public:
  // Yields a number below its argument: from a seeded generator, or from a fuzzer's input.
  using Choose = std::function<size_t(size_t)>;

  // The settings, and whether the OS fails now and then, are the first choices.
  Model(Choose choose, size_t os_page_bytes);

  void step();
  // Frees every block, after which nothing but metadata may be left.
  void finish();

 private:
  struct Entry {
    Block block;  // filled to its usable size
    Domain domain;
  };
  using Entries = std::map<Address, Entry>;

  Settings choose_settings();
  size_t choose_size();
  Entries::iterator choose_entry();

  void allocate(BlockRequest request);
  void allocate_burst();
  void reallocate(Entries::iterator entry);
  void free(Entries::iterator entry, bool with_heap);
  void free_neighbours();
  void end_epoch();
  void replace_thread();
  void fork();

  void add(void* block, BlockRequest request);
  Entry remove(Entries::iterator entry);
  void check_ledger();

  Choose choose_;
  TestHeap heap_;
  std::vector<ThreadHeap*> threads_;
  size_t current_ = 0;  // which thread is running
  size_t steps_ = 0;
  bool failing_ = false;
  Entries entries_;
  std::vector<epochalloc_epoch> epochs_;
  size_t live_bytes_[kDomainCount] = {};
};

}  // namespace epochalloc::test
