// Diagnosis: a pure function from the records of some processes to coded findings. It reads no
// file and no clock, and makes no words. docs/diagnosis.md states the rules.
#pragma once

#include <epochalloc/epochalloc.h>

#include "alloc/diagnosis/libraries.h"
#include "alloc/diagnosis/sites.h"

namespace epochalloc::diagnosis {

// The most urgent comes first. Those after kUnknown add to a verdict, and are never one.
enum class Code : uint8_t {
  kDiedInMessage,
  kLeak,
  kGrowingOutside,
  kSawtooth,
  kSlowing,
  kFillingKnownCache,
  kCopied,
  kFragmentation,
  kCache,
  kMostlyOutside,
  kSteady,
  kUnknown,
  kCycles,
  kLostMalloc,
  kLostObjects,
};

struct Finding {
  Code code;
  int64_t bytes = 0;    // what has grown, or else the memory that the finding is about
  double messages = 0;  // during which it grew; only those of `label`, if there is one
  double bytes_per_minute = 0;
  Sites sites = {};
  std::string label = {};
  std::vector<const Process*> processes = {};

  double bytes_per_message() const {
    return messages > 0 ? static_cast<double>(bytes) / messages : 0;
  }
  bool is_growth() const { return code <= Code::kFillingKnownCache; }
};

// A holder, summed over the processes that have it.
struct Held {
  std::string path;
  Site site;
  uint64_t objects = 0;
  std::string type;
  std::string owner;
};

// Something that has grown along with the memory.
struct Count {
  std::string name;
  uint64_t count = 0;
  uint64_t growth = 0;  // 0 if it is not known
};

struct Diagnosis {
  std::span<const Process> processes;
  std::vector<Finding> findings;  // never empty; the first gives the verdict
  std::vector<Held> holders;
  std::vector<Count> counts;
  std::vector<Mapping> mappings;
};

// `processes` is not empty, and outlives the result. Holders are taken from those `walked`.
Diagnosis diagnose(std::span<const Process> processes, std::span<const Process* const> walked = {});

// The findings of one process. It loaded its program until `loaded_ns`, if that is known.
std::vector<Finding> examine(const Process& process, uint64_t loaded_ns = 0);

epochalloc_stats stats_of(const Snapshot& snapshot);
// The known library that keeps what a site allocates, or null.
const Library* keeper_of(const Site& site);

}  // namespace epochalloc::diagnosis
