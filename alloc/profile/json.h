// A snapshot and its finding as JSON, for the Python package, so that there is one parser of
// snapshots. Both sides ship together, so this is no stored format.
#pragma once

#include "alloc/profile/wording.h"

namespace epochalloc::profile {

// No snapshot's JSON is longer: each text is written once, and may grow sixfold when escaped.
inline constexpr size_t kLongestJsonBytes = 768 * kKiB;

void write_json(Text& json, const Snapshot& snapshot, const Finding& finding);

}  // namespace epochalloc::profile
