// The objects that the collector tracks, frozen ones included, and that no root has reached.
#pragma once

#include "python_hook/holders/forest.h"

namespace epochalloc::holders {

class Unreached {
 public:
  // Tells them apart as the collector would: one with more references than the others account for
  // is held by native code, as is all that it leads to. The rest are garbage.
  explicit Unreached(Forest& forest);

  // It takes any address.
  bool contains(Address address) const { return find(address) != nullptr; }
  // Of one that it contains. If not, a pointer to it in native memory is stale or borrowed.
  bool has_outside_reference(Address object) const;

  // Each new root's first object is on a cycle.
  void spread_through_garbage();
  // For those that no owner has turned out to hold.
  void spread_from_kept();

 private:
  struct Entry {
    uint16_t references : 12;  // from other unreached objects, saturated
    uint16_t present : 1;
    uint16_t odd : 1;  // which granule of the two it starts at
    uint16_t kept : 1;
    uint16_t swept : 1;
  };
  static constexpr size_t kMostReferences = 4095;

  Entry* find(Address address) const;
  void list_objects();
  void list_ring(Address head);
  bool is_kept(Address address) const;
  // Calls `mark(entry)` on all that `start` leads to, and goes on from those for which it is true.
  template <class Mark>
  bool mark_from(Address start, Mark mark);

  Forest& forest_;
  Shadow<Entry, 2 * kGranuleBytes> entries_;  // no tracked object is smaller
  Array<Address> objects_;
  Array<Address> stack_;
};

}  // namespace epochalloc::holders
