// A finding in plain words. Sites are left to the caller, which knows how to symbolise them.
#pragma once

#include "alloc/profile/text.h"
#include "alloc/profile/verdict.h"

namespace epochalloc::profile {

inline constexpr const char* kTurnedOff =
    "Nothing is recorded: EPOCHALLOC_DIAGNOSIS is off, or EPOCHALLOC_DISABLE is on.";

const char* name_of(epochalloc_verdict verdict);
// What stands in for the frames of a stack that has none.
const char* placeholder_of(StackId stack);

void write_place(Text& text, const Snapshot& snapshot, const Site& site);
// Where the memory is. Every diagnosis opens with it.
void write_overview(Text& text, const Snapshot& snapshot);
void write_summary(Text& text, const Snapshot& snapshot, const Finding& finding);
void write_advice(Text& text, const Snapshot& snapshot, const Finding& finding);

}  // namespace epochalloc::profile
