// What the diagnosis library exports. Its file's name has the release in it, and its callers come
// from the same release, so none of this is a stable interface.
#pragma once

#include <epochalloc/epochalloc.h>

#include "alloc/format/walk.h"

extern "C" {

// These two return false if memory is exhausted.
EPOCHALLOC_API bool epochalloc_diagnosis_fill(const epochalloc::records::Snapshot& snapshot,
                                              epochalloc_diagnosis& diagnosis);
EPOCHALLOC_API bool epochalloc_diagnosis_is_leak(const epochalloc::records::Snapshot& snapshot);
EPOCHALLOC_API size_t epochalloc_diagnosis_fill_costs(const epochalloc::records::Snapshot& snapshot,
                                                      std::span<epochalloc_cost> costs);
// Defined by an interpreter's hook. The caller must not hold the GIL.
EPOCHALLOC_API epochalloc::records::WalkObstacle epochalloc_diagnosis_walk(
    epochalloc::records::WalkRequest& request);

// For the Python package: what one process has published, and what the reader knows of it.
struct epochalloc_diagnosis_input {
  const char* file;
  size_t file_bytes;
  uint64_t pid;
  uint64_t unix_ns;  // the time now, or 0 if the process is not running
  uint64_t proportional_bytes;
  const char* root;
  bool with_holders;
  bool has_died = false;
};
// Passes `deliver` the JSON that answers a question. answers.cpp lists the questions.
// `other_bytes` is the memory of the family's processes that publish nothing.
EPOCHALLOC_API void epochalloc_diagnosis_answer(const char* question,
                                                const epochalloc_diagnosis_input* inputs,
                                                size_t count, uint64_t other_bytes,
                                                void (*deliver)(const char* json));
}
