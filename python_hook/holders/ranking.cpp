#include "python_hook/holders/ranking.h"

namespace epochalloc::holders {
namespace {

// One item of a container is a holder of its own if it has this part of the container's bytes.
constexpr uint64_t kOwnHolderDivisor = 5;
// Without a leak to explain, a byte of growth counts for this many that are merely live.
constexpr uint64_t kGrowthWeight = 8;
// Less is within the noise of sampling.
constexpr uint64_t kLeastGrowthBytes = kMiB;
constexpr uint64_t kLeastGrowthDivisor = 16;
// Less is the code of the libraries that the application's objects lead to.
constexpr uint64_t kLeastImportedBytes = 16 * kMiB;

struct Candidate {
  Bytes bytes;
  GroupId last = kNoGroup;  // where its text ends; none if no object holds it
  profile::StackId stack = profile::kUnknownStack;
  uint64_t score = 0;
};

class Ranking {
 public:
  Ranking(const Findings& findings, bool is_leaking)
      : forest_(findings.forest), groups_(findings.groups), is_leaking_(is_leaking) {}

  std::span<const Candidate> best() const { return best_; }

  void divide(GroupId id) {
    const Group& group = groups_[id];
    if (group.count > 1) return offer(group.total, descend(id));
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
    offer(rest, heaviest == id ? id : descend(heaviest));
  }

  void add_unclaimed() {
    Bytes by_site[profile::kMostStacks] = {};
    for (size_t index = 0; index < forest_.survivors.size(); ++index) {
      const profile::Survivor& survivor = forest_.survivors[index];
      if (groups_.includes(index) || survivor.site == profile::kImportStack) continue;
      by_site[survivor.site] += {survivor.live_bytes, survivor.growth_bytes};
    }
    for (size_t site = 0; site < profile::kMostStacks; ++site) {
      insert({by_site[site], kNoGroup, static_cast<profile::StackId>(site)});
    }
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

  void offer(Bytes bytes, GroupId last) {
    if (bytes.live == 0) return;
    const profile::StackId stack = forest_.survivors[groups_[last].heaviest].stack;
    if (stack != profile::kImportStack || bytes.live >= kLeastImportedBytes) {
      insert({bytes, last, stack});
    }
  }

  void insert(Candidate candidate) {
    // A library that takes its working buffers, as MKL does, grows once and is not to blame.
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
  Candidate best_[profile::kMostHolders];
};

}  // namespace

void list_holders(const Findings& findings, bool is_leaking, profile::Walk& walk) {
  Ranking ranking(findings, is_leaking);
  for (GroupId id = 0; id < findings.groups.all().size(); ++id) {
    if (findings.groups[id].parent == kNoGroup) ranking.divide(id);
  }
  // After a partial walk, that nothing was found to hold a block says nothing.
  if (walk.outcome == WalkOutcome::kWhole) ranking.add_unclaimed();
  for (const Candidate& candidate : ranking.best()) {
    if (candidate.score == 0) break;
    profile::Holder& holder = walk.holders[walk.holder_count++];
    holder.live_bytes = candidate.bytes.live;
    holder.growth_bytes = candidate.bytes.growth;
    holder.stack = candidate.stack;
    if (candidate.last == kNoGroup) {
      profile::Text(holder.path).add("%s", profile::kHeldByNativeCode);
    } else {
      write_path(findings, candidate.last, holder.path);
    }
  }
}

}  // namespace epochalloc::holders
