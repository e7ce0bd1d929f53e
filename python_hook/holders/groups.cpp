#include "python_hook/holders/groups.h"

namespace epochalloc::holders {
namespace {

constexpr size_t kLongestCycle = 64;

}  // namespace

Cycle cycle_of(Forest& forest, const Root& root) {
  Cycle cycle;
  // Dicts, tuples and cells are on most cycles, so they are named only where nothing else is.
  for (const bool names_all : {false, true}) {
    NodeId id = root.closing;
    for (size_t step = 0; step < kLongestCycle && cycle.count < std::size(cycle.types); ++step) {
      if (id == kNoNode || forest.nodes[id].parent == kNoNode) break;
      const TypeFacts& facts = forest.types.of(forest.nodes[id].object);
      const bool is_plain = (is_container(facts.kind) || facts.kind == Kind::kCell) &&
                            (flags_of(facts.type) & kIsHeapType) == 0;
      if ((names_all || !is_plain) && std::ranges::count(cycle.types, facts.type) == 0) {
        cycle.types[cycle.count++] = facts.type;
      }
      id = forest.nodes[id].parent;
    }
    if (cycle.count != 0) break;
  }
  const std::span types(cycle.types, cycle.count);
  std::ranges::reverse(types);
  // NOLINTNEXTLINE(modernize-use-ranges): Clang 14 cannot compile the subrange that it returns
  std::rotate(types.begin(), std::ranges::min_element(types, {}, name_of), types.end());
  return cycle;
}

Groups::Groups(Forest& forest)
    : forest_(forest),
      budget_(forest.budget),
      groups_(budget_),
      unplaced_(budget_),
      placed_(budget_) {
  for (uint32_t index = 0; index < forest.claims.size(); ++index) {
    const NodeId node = forest.claims[index].node;
    const Survivor& survivor = forest.survivors[index];
    // Skip what libraries allocated while they were imported, since the program cannot change it.
    if (survivor.stack == records::kImportStack && node >= forest.application_nodes) continue;
    const GroupId id = node != kNoNode ? group_of(node) : kNoGroup;
    if (id == kNoGroup) continue;
    included_[index] = true;
    Group& group = groups_[id];
    if (group.own.live == 0 || survivor.size > forest.survivors[group.heaviest].size) {
      group.heaviest = index;
    }
    group.own += survivor.bytes;
  }
  for (GroupId id = groups_.size(); id-- > 0;) {
    Group& group = groups_[id];
    group.total += group.own;
    if (group.parent != kNoGroup) groups_[group.parent].total += group.total;
  }
}

// Each node is placed once, so the work is linear however long the paths are.
GroupId Groups::group_of(NodeId node) {
  unplaced_.truncate(0);
  for (; node != kNoNode && placed_.get(node) == 0; node = forest_.nodes[node].parent) {
    if (!budget_.step() || !unplaced_.push(node)) return kNoGroup;
  }
  GroupId group = node != kNoNode ? placed_.get(node) - 1 : kNoGroup;
  while (unplaced_.size() != 0) {
    node = unplaced_.pop();
    group = group == kNoGroup ? place_root(node) : place(node, group);
    GroupId* cell = placed_.at(node);
    if (group == kNoGroup || cell == nullptr || !budget_.step()) return kNoGroup;
    *cell = group + 1;
  }
  return group;
}

GroupId Groups::place_root(NodeId node) {
  const Root& root = forest_.roots[forest_.nodes[node].object];
  Address sort = root.code + static_cast<Address>(root.kind);
  if (root.kind == Root::Kind::kGarbage) {
    const Cycle cycle = cycle_of(forest_, root);
    sort = hash_bytes(cycle.types, sizeof cycle.types);
  }
  return find_or_add(kNoGroup, {.name = root.name}, sort, node);
}

GroupId Groups::place(NodeId node, GroupId parent) {
  const Address object = forest_.nodes[node].object;
  const Node above = forest_.nodes[forest_.nodes[node].parent];
  const Address code = code_of(forest_.types, object);
  const Address sort = code != 0 ? code : type_of(object);
  if (above.parent == kNoNode) {
    const Root::Kind kind = forest_.roots[above.object].kind;
    const bool is_globals = kind == Root::Kind::kModule && sort == interpreter.dict_type;
    const bool is_named = kind == Root::Kind::kModule || kind == Root::Kind::kLocal;
    return find_or_add(parent,
                       {is_named ? Edge::Kind::kHidden : Edge::Kind::kUnnamed,
                        is_globals ? Role::kNamespace : Role::kPlain},
                       sort, node);
  }
  Group& from = groups_[parent];
  const bool is_same_traceback =
      sort == from.sort && forest_.types.of(object).kind == Kind::kTraceback;
  // Naming each link of a long chain would take longer than the search did.
  const bool is_next_link = sort == from.sort && from.repeats && from.count > kLongestCycle;
  if (is_same_traceback || is_next_link || from.depth + 1U == kLongestPath) {
    ++from.count;
    return parent;
  }
  const Node beyond = forest_.nodes[above.parent];
  const Referrer referrer{above.object, from.edge.role,
                          beyond.parent != kNoNode ? beyond.object : 0};
  const Edge edge = edge_between(forest_.types, referrer, object);
  const bool can_repeat = edge.is_named() || (edge.kind == Edge::Kind::kUnnamed &&
                                              !is_container(forest_.types.of(object).kind));
  for (GroupId id = parent; can_repeat && id != kNoGroup; id = groups_[id].parent) {
    Group& earlier = groups_[id];
    if (earlier.edge != edge || earlier.sort != sort) continue;
    earlier.repeats = true;
    ++earlier.count;
    return id;
  }
  return find_or_add(parent, edge, sort, node);
}

GroupId Groups::find_or_add(GroupId parent, Edge edge, Address sort, NodeId node) {
  const auto first = [&]() -> GroupId& {
    return parent == kNoGroup ? first_root_ : groups_[parent].first_child;
  };
  GroupId id = first();
  while (id != kNoGroup && (groups_[id].edge != edge || groups_[id].sort != sort)) {
    id = groups_[id].next_sibling;
  }
  if (id == kNoGroup) {
    Group group;
    group.parent = parent;
    group.next_sibling = first();
    group.edge = edge;
    group.sort = sort;
    group.node = node;
    group.depth = parent == kNoGroup ? 0 : groups_[parent].depth + 1;
    if (!groups_.push(group)) return kNoGroup;
    id = first() = groups_.size() - 1;
  }
  ++groups_[id].count;
  return id;
}

}  // namespace epochalloc::holders
