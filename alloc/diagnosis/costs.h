// What each label's messages cost in memory, over one process or a whole family.
#pragma once

#include "alloc/diagnosis/sites.h"

namespace epochalloc::diagnosis {

struct Cost {
  std::string label;
  LabelRow sums = {};                           // with the greatest of the maxima
  std::map<uint64_t, uint64_t> histogram = {};  // messages, by the middle of their bucket
  bool is_coarse = false;
  Sites sites = {};  // of the worst message's peak

  uint64_t quantile(double fraction) const;
};

// The costliest comes first.
std::vector<Cost> costs_of(std::span<const Process> processes);

}  // namespace epochalloc::diagnosis
