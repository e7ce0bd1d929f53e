// The paths to all survivors, merged into a tree in which paths with the same text are one.
#pragma once

#include "python_hook/holders/edges.h"
#include "python_hook/holders/forest.h"

namespace epochalloc::holders {

using GroupId = uint32_t;
inline constexpr GroupId kNoGroup = UINT32_MAX;
inline constexpr size_t kLongestPath = 40;

// Objects of one `sort` that are reached by the same path, or roots that have the same name.
struct Group {
  GroupId parent = kNoGroup;  // always an earlier group
  GroupId first_child = kNoGroup;
  GroupId next_sibling = kNoGroup;
  Edge edge;
  Address sort = 0;       // a type, or the code of a function, frame or generator
  NodeId node = kNoNode;  // the first of its objects
  uint32_t count = 0;
  uint8_t depth = 0;
  bool repeats = false;  // its edge recurs further along, as in a linked list
  Bytes own;
  Bytes total;            // with its descendants'
  uint32_t heaviest = 0;  // index of the largest survivor that it holds directly, if any
};

// The distinct types on a garbage cycle, in cycle order, starting with the alphabetically first.
struct Cycle {
  Address types[6] = {};
  size_t count = 0;
};
Cycle cycle_of(Forest& forest, const Root& root);

class Groups {
 public:
  explicit Groups(Forest& forest);

  std::span<const Group> all() const { return groups_.items(); }
  const Group& operator[](GroupId id) const { return groups_[id]; }
  // Whether the survivor is among some group's bytes.
  bool includes(size_t survivor) const { return included_[survivor]; }

  GroupId group_of(NodeId node);

 private:
  GroupId place_root(NodeId node);
  GroupId place(NodeId node, GroupId parent);
  GroupId find_or_add(GroupId parent, Edge edge, Address sort, NodeId node);

  Forest& forest_;
  Budget& budget_;
  Array<Group> groups_;
  Array<NodeId> unplaced_;
  Shadow<GroupId, 1, 32> placed_;  // for each node, one more than its group
  GroupId first_root_ = kNoGroup;
  bool included_[records::kMostSamples] = {};
};

}  // namespace epochalloc::holders
