#include "python_hook/holders/ranking.h"

#include "alloc/diagnosis/sites.h"
#include "alloc/diagnosis/text.h"

namespace epochalloc::holders {
namespace {

// An item of a container is listed as a separate holder if it has a fifth of the container's bytes.
constexpr uint64_t kOwnHolderDivisor = 5;
// When no leak has been diagnosed, a byte of growth scores as much as this many live bytes.
constexpr uint64_t kGrowthWeight = 8;
// Growth below this, or below a 16th of the live bytes, is within the noise of sampling.
constexpr uint64_t kLeastGrowthBytes = kMiB;
constexpr uint64_t kLeastGrowthDivisor = 16;
// Less than this from imports is not listed, since it is usually just the libraries' code objects.
constexpr uint64_t kLeastImportedBytes = 16 * kMiB;

struct Candidate {
  Bytes bytes;
  GroupId last = kNoGroup;  // where the printed path ends; kNoGroup if no object holds it
  records::StackId stack = records::kUnknownStack;
  GroupId items = kNoGroup;  // where the path branches into many objects
  uint64_t score = 0;
};

class Ranking {
 public:
  Ranking(const Findings& findings, bool is_leaking)
      : forest_(findings.forest), groups_(findings.groups), is_leaking_(is_leaking) {}

  std::span<const Candidate> best() const { return best_; }

  void divide(GroupId id) {
    const Group& group = groups_[id];
    if (group.count > 1) return offer(group.total, descend(id), id);
    Bytes rest = group.own;
    GroupId heaviest = id;
    uint64_t most = score(group.own);
    for (GroupId child = group.first_child; child != kNoGroup;
         child = groups_[child].next_sibling) {
      if (stands_alone(groups_[child], group)) {
        divide(child);
        continue;
      }
      rest += groups_[child].total;
      if (score(groups_[child].total) <= most) continue;
      heaviest = child;
      most = score(groups_[child].total);
    }
    offer(rest, heaviest == id ? id : descend(heaviest), heaviest);
  }

  void add_unclaimed(const diagnosis::Process& process) {
    std::map<std::string, Candidate> by_site;
    Bytes by_stack[records::kMostStacks] = {};
    for (size_t index = 0; index < forest_.survivors.size(); ++index) {
      const auto& [block, size, bytes, stack] = forest_.survivors[index];
      if (groups_.includes(index) || stack == records::kImportStack) continue;
      Candidate& site = by_site[diagnosis::Place{&process, stack}.key()];
      site.bytes += bytes;
      const bool is_first = site.bytes.live == bytes.live;
      by_stack[stack] += bytes;
      if (is_first || score(by_stack[stack]) > score(by_stack[site.stack])) site.stack = stack;
    }
    for (const auto& entry : by_site) insert(entry.second);
  }

 private:
  static uint64_t growth_in(Bytes bytes) {
    const bool is_real =
        bytes.growth >= std::max(kLeastGrowthBytes, bytes.live / kLeastGrowthDivisor);
    return is_real ? bytes.growth : 0;
  }

  uint64_t score(Bytes bytes) const {
    if (!is_leaking_) return bytes.live + kGrowthWeight * growth_in(bytes);
    return growth_in(bytes) != 0 ? (uint64_t{1} << 62) + bytes.growth : bytes.live;
  }

  static bool stands_alone(const Group& child, const Group& parent) {
    if (child.edge.is_named() || child.edge.kind == Edge::Kind::kHidden) return true;
    return child.count == 1 && (child.total.live * kOwnHolderDivisor >= parent.total.live ||
                                child.total.growth * kOwnHolderDivisor >
                                    std::max(parent.total.growth, kLeastGrowthBytes));
  }

  GroupId descend(GroupId id) const {
    for (GroupId next = id;; id = next) {
      uint64_t most = score(groups_[id].own);
      for (GroupId child = groups_[id].first_child; child != kNoGroup;
           child = groups_[child].next_sibling) {
        if (score(groups_[child].total) <= most) continue;
        next = child;
        most = score(groups_[child].total);
      }
      if (next == id) return id;
    }
  }

  void offer(Bytes bytes, GroupId last, GroupId items) {
    if (bytes.live == 0) return;
    const records::StackId stack = forest_.survivors[groups_[last].heaviest].stack;
    if (stack != records::kImportStack || bytes.live >= kLeastImportedBytes) {
      insert({bytes, last, stack, items});
    }
  }

  void insert(Candidate candidate) {
    // Without a leak, ignore growth that no object holds: it is often work buffers, such as MKL's.
    const bool may_be_scratch = candidate.last == kNoGroup && !is_leaking_;
    candidate.score = may_be_scratch ? candidate.bytes.live : score(candidate.bytes);
    candidate.bytes.growth = growth_in(candidate.bytes);
    for (Candidate& listed : best_) {
      if (candidate.score > listed.score) std::swap(candidate, listed);
    }
  }

  Forest& forest_;
  const Groups& groups_;
  bool is_leaking_;
  Candidate best_[records::kMostHolders];
};

// Counts the items of the container at which a holder fans out. If there are many containers, or
// none, it counts all the objects of that type that the walk has reached.
void count_items(const Findings& findings, const Group& items, records::HolderDetail& detail) {
  Forest& forest = findings.forest;
  const Node first = forest.nodes[items.node];
  if (first.parent == kNoNode && items.first_child == kNoGroup) return;
  if (first.parent == kNoNode)
    return count_items(findings, findings.groups[items.first_child], detail);
  const Address type = type_of(first.object);
  const auto count = [&](Address object) { detail.objects += type_of(object) == type ? 1 : 0; };
  if (items.edge.kind == Edge::Kind::kItem) {
    forest.for_each_referent(forest.nodes[first.parent].object, count);
  } else if (items.count > 1 && !is_container(forest.types.of(first.object).kind)) {
    for (const Node& node : forest.nodes.items()) {
      if (node.parent != kNoNode && forest.budget.step()) count(node.object);
    }
  }
  type_text(type).copy(detail.type, sizeof detail.type - 1);
}

// A library may find its memory by a handle, as HDF5 does, so no pointer leads there from an
// object. The application's objects from the package that allocated it are then the best lead.
void find_owner(const Findings& findings, diagnosis::Place place, records::HolderDetail& detail) {
  Forest& forest = findings.forest;
  std::map<Address, std::vector<NodeId>> by_type;
  for (const NodeId owner : forest.native_owners.items()) {
    if (owner < forest.application_nodes)
      by_type[type_of(forest.nodes[owner].object)].push_back(owner);
  }
  NodeId best = kNoNode;
  for (const auto& [type, owners] : by_type) {
    const std::string_view name = name_of(type);
    const std::string folder = diagnosis::say("/{}/", {name.substr(0, name.find('.'))});
    const auto is_in_package = [&](const records::Frame& frame) {
      return diagnosis::contains(place.text(frame.file), folder);
    };
    // Between equally common types, prefer the one nearer a root, which the program uses directly.
    const NodeId typical = owners[owners.size() / 2];
    if (std::pair(owners.size(), best) > std::pair(detail.objects, typical) &&
        std::ranges::any_of(place.frames().first(place.stack().site), is_in_package)) {
      detail.objects = owners.size();
      best = typical;
    }
  }
  const GroupId group = best != kNoNode ? findings.groups.group_of(best) : kNoGroup;
  if (group != kNoGroup) write_path(findings, group, detail.owner);
}

}  // namespace

void list_holders(const Findings& findings, const records::Snapshot& snapshot, bool is_leaking,
                  records::Walk& walk) {
  const diagnosis::Process process{snapshot};
  Ranking ranking(findings, is_leaking);
  for (GroupId id = 0; id < findings.groups.all().size(); ++id) {
    if (findings.groups[id].parent == kNoGroup) ranking.divide(id);
  }
  // After a partial walk, a block with no known holder may just not have been reached.
  if (walk.outcome == WalkOutcome::kWhole) ranking.add_unclaimed(process);
  for (const Candidate& candidate : ranking.best()) {
    if (candidate.score == 0) break;
    records::HolderDetail& detail = walk.details[walk.holder_count];
    records::Holder& holder = walk.holders[walk.holder_count++];
    holder = {candidate.bytes.live, candidate.bytes.growth, candidate.stack, {}};
    detail.inherited_bytes = candidate.bytes.inherited;
    if (candidate.last == kNoGroup) {
      std::ranges::copy(records::kHeldByNativeCode, holder.path);
      find_owner(findings, {&process, candidate.stack}, detail);
    } else {
      write_path(findings, candidate.last, holder.path);
      if (walk.holder_count == 1) count_items(findings, findings.groups[candidate.items], detail);
    }
  }
  walk.tasks = findings.forest.tasks;
}

}  // namespace epochalloc::holders
