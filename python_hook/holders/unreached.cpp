#include "python_hook/holders/unreached.h"

#include "python_hook/hooks/careful_reader.h"

namespace epochalloc::holders {
namespace {

// The GC generations are within this many bytes of the start of PyInterpreterState.
constexpr size_t kSearchedBytes = 32 * kKiB;
constexpr size_t kGenerationBytes = 24;
constexpr size_t kGenerations = 3;
constexpr Address kLinkFlags = 3;

// A generation is a circular list of GC headers, whose head is a sentinel with no object.
bool is_ring(python::CarefulReader& memory, Address head) {
  const Address next = memory.read(head, 0) & ~kLinkFlags;
  const Address previous = memory.read(head, sizeof(Address)) & ~kLinkFlags;
  return (memory.read(next, sizeof(Address)) & ~kLinkFlags) == head &&
         (memory.read(previous, 0) & ~kLinkFlags) == head;
}

// Their offset varies even between patch releases, so search for three such lists. 0 if not found.
Address find_generations(python::CarefulReader& memory) {
  const Address start = interpreter.current();
  for (Address head = start; head < start + kSearchedBytes; head += sizeof(Address)) {
    if (is_ring(memory, head) && is_ring(memory, head + kGenerationBytes) &&
        is_ring(memory, head + 2 * kGenerationBytes)) {
      return head;
    }
  }
  return 0;
}

}  // namespace

Unreached::Unreached(Forest& forest)
    : forest_(forest), entries_(forest.budget), objects_(forest.budget), stack_(forest.budget) {
  list_objects();
  for (const Address object : objects_.items()) {
    if (!forest_.budget.step()) return;
    forest_.for_each_referent(object, [&](Address referent) {
      Entry* entry = find(referent);
      if (entry != nullptr && entry->references != kMostReferences) ++entry->references;
    });
  }
  for (const Address object : objects_.items()) {
    if (!forest_.budget.step()) return;
    if (!has_outside_reference(object)) continue;
    mark_from(object, [](Entry& entry) {
      const bool is_new = entry.kept == 0;
      entry.kept = 1;
      return is_new;
    });
  }
}

Unreached::Entry* Unreached::find(Address address) const {
  Entry* entry = entries_.find(address);
  const bool matches = entry != nullptr && entry->present != 0 &&
                       address % (2 * kGranuleBytes) == entry->odd * kGranuleBytes;
  return matches ? entry : nullptr;
}

bool Unreached::is_kept(Address address) const {
  const Entry* entry = find(address);
  return entry != nullptr && entry->kept != 0;
}

void Unreached::list_objects() {
  python::CarefulReader memory(*interpreter.map);
  const Address first = find_generations(memory);
  if (first == 0) return;
  const Address end = first + kGenerations * kGenerationBytes;
  for (Address head = first; head < end; head += kGenerationBytes) list_ring(head);
  // The frozen objects come next, in some versions after a pointer.
  if (is_ring(memory, end)) {
    list_ring(end);
  } else if (is_ring(memory, end + sizeof(Address))) {
    list_ring(end + sizeof(Address));
  }
}

void Unreached::list_ring(Address head) {
  for (Address link = field(head, 0) & ~kLinkFlags; link != head && forest_.budget.step();
       link = field(link, 0) & ~kLinkFlags) {
    // Objects are mostly tracked in the order of their addresses.
    __builtin_prefetch(pointer_to(link + kKiB));
    const Address object = link + kHeaderBytes;
    if (forest_.is_seen(object) || object % kGranuleBytes != 0) continue;
    Entry* entry = entries_.at(object);
    if (entry == nullptr || !objects_.push(object)) return;
    entry->present = 1;
    entry->odd = object / kGranuleBytes % 2;
  }
}

bool Unreached::has_outside_reference(Address object) const {
  // From 3.14 the upper half of the count holds flags.
  const size_t count = field<uint32_t>(object, 0);
  constexpr size_t kImmortal = size_t{1} << 30;
  const size_t inside = find(object)->references;
  return count >= kImmortal || (count > inside && inside != kMostReferences);
}

template <class Mark>
bool Unreached::mark_from(Address start, Mark mark) {
  const auto visit = [&](Address object) {
    Entry* entry = find(object);
    return entry != nullptr && mark(*entry) && stack_.push(object);
  };
  if (!visit(start)) return false;
  while (stack_.size() != 0 && forest_.budget.step())
    forest_.for_each_referent(stack_.pop(), visit);
  return true;
}

// The first loop picks starts such that none is reachable from an earlier one. Taken in reverse, a
// start that is still unseen is referred to only by objects that it leads to, so it is on a cycle.
void Unreached::spread_through_garbage() {
  Array<Address> starts(forest_.budget);
  for (const Address object : objects_.items()) {
    if (!forest_.budget.step()) return;
    const bool is_start = mark_from(object, [](Entry& entry) {
      const bool is_new = entry.kept == 0 && entry.swept == 0;
      entry.swept = 1;
      return is_new;
    });
    if (is_start) starts.push(object);
  }
  while (starts.size() != 0 && forest_.budget.step()) {
    const Address start = starts.pop();
    if (!forest_.see(start)) continue;
    const NodeId root = forest_.add_root({Root::Kind::kGarbage});
    if (root == kNoNode) return;
    forest_.add(start, root);
    NodeId& closing = forest_.roots[forest_.roots.size() - 1].closing;
    forest_.spread([&](Address referent, NodeId from) {
      if (referent == start && closing == kNoNode) closing = from;
      return !is_kept(referent);
    });
    forest_.drop_if_barren(root);
  }
}

void Unreached::spread_from_kept() {
  const NodeId root = forest_.add_root({Root::Kind::kNative});
  for (const Address object : objects_.items()) {
    if (!forest_.budget.step()) return;
    if (has_outside_reference(object)) forest_.reach(object, root);
  }
  forest_.spread();
}

}  // namespace epochalloc::holders
