// Transparent huge pages as the kernel has them, over memory that is really in small pages.
#pragma once

#include <map>

#include "alloc/base/layout.h"

namespace epochalloc::test {

// The first write to an advised chunk that has no page makes all of it resident. Releasing part of
// a huge page frees nothing unless it has been split, and is undone for as long as the advice
// stands.
class HugePageModel {
 public:
  void advise(Extent extent, bool wanted);
  void split(Address page);
  // Before the pages go.
  void release(Extent extent);
  void unmap(Extent extent);
  // Finds the chunks that have been written to since it last looked.
  void catch_up();

  size_t fault_count() const { return fault_count_; }
  // Releases of part of a chunk that did not really free it.
  size_t futile_releases() const { return futile_releases_; }

 private:
  struct State {
    bool advised = false;
    bool awaits_fault = false;
    bool huge = false;
  };

  void catch_up(Address chunk, State& state);
  template <class Visit>
  void for_each_in(Extent extent, Visit visit);

  std::map<Address, State> chunks_;
  size_t fault_count_ = 0;
  size_t futile_releases_ = 0;
};

}  // namespace epochalloc::test
