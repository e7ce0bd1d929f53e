// The objects that the collector tracks, frozen ones included, and that no root has reached.
#pragma once

#include "python_hook/holders/forest.h"

namespace epochalloc::holders {

class Unreached {
 public:
  // Classifies them as the collector would. An object with more references than the others account
  // for is *kept* by native code, as is everything that it leads to. The others are garbage.
  explicit Unreached(Forest& forest);

  bool contains(Address address) const { return find(address) != nullptr; }
  // Requires contains(object). If false, any pointer to it in native memory is stale or borrowed.
  bool has_outside_reference(Address object) const;

  // Adds a root for each garbage cycle, at an object on the cycle, and searches from there.
  void spread_through_garbage();
  // Attributes to native code the kept objects for which no holder has been found.
  void spread_from_kept();

 private:
  struct Entry {
    uint16_t references : 12;  // from other unreached objects, saturated
    uint16_t present : 1;
    uint16_t odd : 1;  // whether it starts in the second granule of the entry's two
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
  Shadow<Entry, 2 * kGranuleBytes> entries_;  // no tracked object is under two granules long
  Array<Address> objects_;
  Array<Address> stack_;
};

}  // namespace epochalloc::holders
