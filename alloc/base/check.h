// Assertions of the heap's invariants. They are compiled in under EPOCHALLOC_ASSERTIONS.
#pragma once

#include "alloc/base/report.h"

namespace epochalloc {

#if defined(EPOCHALLOC_ASSERTIONS)
inline constexpr bool kAssertions = true;
#else
inline constexpr bool kAssertions = false;
#endif

}  // namespace epochalloc

#define EPOCHALLOC_ASSERT(condition)                                            \
  (::epochalloc::kAssertions && !(condition)                                    \
       ? ::epochalloc::stop_on_broken_invariant(#condition, __FILE__, __LINE__) \
       : void())
