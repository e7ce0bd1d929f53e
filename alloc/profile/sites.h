// Ranks the lines of code that live samples were allocated at. Every figure is an estimate.
#pragma once

#include <algorithm>

#include "alloc/profile/trend.h"

namespace epochalloc::profile {

struct Site {
  StackId stack = kUnknownStack;  // of the stacks that lead here, the one that counts most
  TextId label = 0;               // likewise
  uint64_t live_bytes = 0;
  uint64_t growth_bytes = 0;
  uint64_t domain_bytes[kDomainCount] = {};  // splits the growth, or without any the live bytes
  uint64_t rank = 0;

  Domain main_domain() const {
    return static_cast<Domain>(std::ranges::max_element(domain_bytes) - domain_bytes);
  }
};

inline constexpr size_t kMostSites = 8;

struct Sites {
  Site top[kMostSites];
  size_t count = 0;
  uint64_t growth_bytes = 0;  // of all sites, listed or not

  std::span<const Site> listed() const { return {top, count}; }
};

bool share_site(const Snapshot& snapshot, StackId one, StackId other);
// The earliest mark in the window's first half, or kMarks.
size_t mark_within(const Snapshot& snapshot, const Window& window);

Sites sites_by_live_bytes(const Snapshot& snapshot);
// By what was allocated in the window, up to `fraction` of the way through it, and has stayed.
Sites sites_by_growth(const Snapshot& snapshot, const Window& window, double fraction);
// The site that made the most cyclic garbage, whose rank is its percentage. None if no stack did.
std::optional<Site> site_of_garbage(const Snapshot& snapshot);
// By what a forked child has copied, which counts as growth.
Sites sites_by_copying(const Snapshot& snapshot);
// By the number of small blocks that have stayed, since each can pin a page.
Sites sites_by_pinning(const Snapshot& snapshot, const Window& window);

}  // namespace epochalloc::profile
