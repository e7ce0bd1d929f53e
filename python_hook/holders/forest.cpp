#include "python_hook/holders/forest.h"

namespace epochalloc::holders {
namespace {

// An object starts at most this far into its block, after the GC header and managed-dict pointers.
constexpr size_t kLongestPrefixBytes = 32;
constexpr uint64_t kSlightBytes = kMiB;
constexpr uint64_t kSlightDivisor = 50;

}  // namespace

Forest::Forest(Budget& limits, Types& known_types, std::span<const Survivor> sampled)
    : budget(limits),
      types(known_types),
      survivors(sampled),
      claims(limits),
      roots(limits),
      nodes(limits),
      native_owners(limits),
      marks_(limits) {
  for (const Survivor& survivor : survivors) {
    if (!claims.push({})) return;
    for (size_t offset = 0; offset <= kLongestPrefixBytes && offset < survivor.size;
         offset += kGranuleBytes) {
      const Address address = survivor.block + offset;
      if (uint64_t* word = marks_.at(address)) *word |= bit(address, kSampled);
    }
  }
}

NodeId Forest::add_root(Root root) {
  return roots.push(root) && nodes.push({roots.size() - 1, kNoNode}) ? nodes.size() - 1 : kNoNode;
}

void Forest::drop_if_barren(NodeId root) {
  const bool has_owner = native_owners.size() != 0 && native_owners.items().back() > root;
  if (has_owner || last_claimant_ > root) return;
  roots.pop();
  nodes.truncate(root);
  spread_ = std::min(spread_, root);
}

void Forest::claim_around(Address address, NodeId node, uint8_t distance) {
  const auto after = std::ranges::upper_bound(survivors, address, {}, &Survivor::block);
  const auto count = static_cast<size_t>(after - survivors.begin());
  if (count == 0 || count > claims.size() || address - after[-1].block >= after[-1].size) return;
  if (claims[count - 1].node != kNoNode) return;
  claims[count - 1] = {node, distance};
  last_claimant_ = std::max(last_claimant_, node);
}

bool Forest::has_unclaimed() const {
  uint64_t all_bytes = 0;
  uint64_t unclaimed_bytes = 0;
  uint64_t unclaimed_growth_bytes = 0;
  for (size_t index = 0; index < claims.size(); ++index) {
    if (survivors[index].stack == records::kImportStack) continue;
    all_bytes += survivors[index].bytes.live;
    if (claims[index].node != kNoNode) continue;
    unclaimed_bytes += survivors[index].bytes.live;
    unclaimed_growth_bytes += survivors[index].bytes.growth;
  }
  return unclaimed_growth_bytes > kSlightBytes ||
         unclaimed_bytes > std::max(kSlightBytes, all_bytes / kSlightDivisor);
}

Address Forest::claim_buffers(Address object, NodeId id) {
  const TypeFacts& facts = types.of(object);
  if (facts.has_separate_values) claim(attribute_values(object), id);
  if (facts.native_bytes != 0) native_owners.push(id);
  switch (facts.kind) {
    case Kind::kTask:
      ++tasks;
      break;
    case Kind::kList:
      claim(field(object, kListItems), id);
      break;
    case Kind::kDict:
      claim(field(object, kDictKeys), id);
      claim(field(object, kDictValues), id);
      break;
    case Kind::kSet:
      claim(field(object, kSetTable), id);
      break;
    case Kind::kByteArray:
      claim(field(object, kByteArrayBytes), id);
      break;
    case Kind::kCode:
      claim(field(object, interpreter.frames->code_line_table), id);
      return field(object, interpreter.version() == 10 ? kCodeConstants310 : kCodeConstants);
    case Kind::kArray: {
      claim(field(object, kArrayShape), id);
      if (const Address base = field(object, kArrayBase)) return base;
      claim(field(object, kArrayData), id);
      const Address descriptor = field(object, kArrayDescriptor);
      const bool has_objects = descriptor != 0 && field<char>(descriptor, kDescriptorKind) == 'O';
      if (has_objects && facts.native_bytes == 0) native_owners.push(id);
      break;
    }
    default:
      break;
  }
  return 0;
}

}  // namespace epochalloc::holders
