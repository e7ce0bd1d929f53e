// The objects that the search has reached, each with the one that it was first reached from.
#pragma once

#include "python_hook/holders/scratch.h"
#include "python_hook/holders/types.h"

namespace epochalloc::holders {

using NodeId = uint32_t;
inline constexpr NodeId kNoNode = UINT32_MAX;

struct Bytes {
  uint64_t live = 0;
  uint64_t growth = 0;
  uint64_t inherited = 0;

  Bytes& operator+=(const Bytes& more) {
    return *this = {live + more.live, growth + more.growth, inherited + more.inherited};
  }
};

// A sampled block that is still live.
struct Survivor {
  Address block;
  size_t size;
  Bytes bytes;
  records::StackId stack;
};

struct Root {
  enum class Kind : uint8_t { kModule, kLocal, kValueStack, kThread, kGarbage, kNative };

  Kind kind;
  Address name = 0;          // of the module or the local
  Address code = 0;          // the code object of the frame that has the local
  NodeId closing = kNoNode;  // in garbage, the node that refers back to the first
};

struct [[gnu::packed]] Node {
  Address object;  // or, in a root's own node, an index into `roots`
  NodeId parent;   // always an earlier node; kNoNode for a root
};

// The object that holds a survivor.
struct Claim {
  NodeId node = kNoNode;
  uint8_t distance = 0;  // native pointers between that object and the block, saturated
};

class Forest {
 public:
  // The survivors are in order of address.
  Forest(Budget& limits, Types& known_types, std::span<const Survivor> sampled);

  Budget& budget;
  Types& types;
  const std::span<const Survivor> survivors;
  Array<Claim> claims;  // one for each survivor
  Array<Root> roots;
  Array<Node> nodes;
  Array<NodeId> native_owners;   // in the order of their nodes
  NodeId application_nodes = 0;  // those before this one were reached from the application
  uint64_t tasks = 0;

  bool is_seen(Address address) const { return (marks_.get(address) & bit(address, kSeen)) != 0; }
  // Marks the address as seen. False if it was seen already, or the memory budget is spent.
  bool see(Address address);

  // Returns kNoNode if the memory budget is spent.
  NodeId add_root(Root root);
  // Removes the latest root and its nodes, unless they hold a survivor or own native memory.
  void drop_if_barren(NodeId root);
  // Adds an object that has just been seen, unless it can lead to no survivor.
  void add(Address object, NodeId parent);
  void reach(Address object, NodeId parent) {
    if (object != 0 && see(object)) add(object, parent);
  }
  // Makes `node` the holder of an unclaimed survivor that starts at or just before `address`.
  void claim(Address address, NodeId node, uint8_t distance = 0) {
    if ((marks_.get(address) & bit(address, kSampled)) != 0) [[unlikely]] {
      claim_around(address, node, distance);
    }
  }
  // The same, for an address anywhere inside the survivor.
  void claim_around(Address address, NodeId node, uint8_t distance);

  // Whether enough bytes still have no holder to justify searching further.
  bool has_unclaimed() const;

  // Calls `visit(referent)` for each strong reference that the object's type reports.
  template <class Visit>
  void for_each_referent(Address object, Visit visit) {
    const TypeFacts facts = types.of(object);
    if (facts.traverse == nullptr) return;
    if (facts.is_collectable != nullptr && facts.is_collectable(object) == 0) return;
    auto step = [&](Address referent) {
      if (referent != 0) visit(referent);
      return budget.step() ? 0 : -1;
    };
    facts.traverse(
        object,
        [](Address referent, void* context) {
          return (*static_cast<decltype(step)*>(context))(referent);
        },
        &step);
  }

  // Breadth first, from the nodes added since the last call, through each referent for which
  // `may_enter(referent, from)` holds.
  template <class Filter>
  void spread(Filter may_enter) {
    for (; has_next() && budget.step(); ++spread_) {
      const NodeId id = spread_;
      if (id + kLookAhead < nodes.size())
        __builtin_prefetch(pointer_to(nodes[id + kLookAhead].object));
      if (nodes[id].parent == kNoNode) continue;
      const Address object = nodes[id].object;
      const auto visit = [&](Address referent) {
        if (may_enter(referent, id) && see(referent)) add_soon(referent, id);
      };
      if (const Address base = claim_buffers(object, id)) visit(base);
      // Skip the edge to the class, or an instance would be blamed for its class's attributes.
      for_each_referent(object, [&, type = type_of(object)](Address referent) {
        if (referent != type) visit(referent);
      });
    }
    add_waiting();
  }
  void spread() {
    spread([](Address /*referent*/, NodeId /*from*/) { return true; });
  }

 private:
  enum Mark : uint8_t { kSeen, kSampled };
  static constexpr uint32_t kLookAhead = 16;
  static constexpr size_t kMarkedBytesPerWord = 32 * kGranuleBytes;

  static uint64_t bit(Address address, Mark mark) {
    return uint64_t{1} << (address % kMarkedBytesPerWord / kGranuleBytes * 2 + mark);
  }
  // Cache misses dominate the search, so each object is prefetched and queued before it is read.
  void add_soon(Address object, NodeId parent) {
    __builtin_prefetch(pointer_to(object + kObjectType));
    if (waiting_end_ - waiting_start_ == kLookAhead) add_oldest();
    waiting_[waiting_end_++ % kLookAhead] = {object, parent};
  }
  void add_oldest() {
    const Node node = waiting_[waiting_start_++ % kLookAhead];
    add(node.object, node.parent);
  }
  void add_waiting() {
    while (waiting_start_ != waiting_end_) add_oldest();
  }
  bool has_next() {
    if (spread_ == nodes.size()) add_waiting();
    return spread_ < nodes.size();
  }
  // Claims the object's internal buffers. Returns a referent that tp_traverse omits, or 0.
  Address claim_buffers(Address object, NodeId id);

  Shadow<uint64_t, kMarkedBytesPerWord> marks_;
  NodeId spread_ = 0;
  NodeId last_claimant_ = 0;
  Node waiting_[kLookAhead] = {};
  size_t waiting_start_ = 0;
  size_t waiting_end_ = 0;
};

inline bool Forest::see(Address address) {
  uint64_t* word = marks_.at(address);
  if (word == nullptr || (*word & bit(address, kSeen)) != 0) return false;
  *word |= bit(address, kSeen);
  return true;
}

inline void Forest::add(Address object, NodeId parent) {
  const bool is_sampled = (marks_.get(object) & bit(object, kSampled)) != 0;
  if (parent == kNoNode || (!is_sampled && types.of(object).is_leaf)) return;
  if (nodes.push({object, parent}) && is_sampled) claim_around(object, nodes.size() - 1, 0);
}

}  // namespace epochalloc::holders
