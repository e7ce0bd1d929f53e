// Makes words from findings. Every sentence of a diagnosis, in any interface, comes from here.
#pragma once

#include "alloc/diagnosis/findings.h"
#include "alloc/diagnosis/symbols.h"
#include "alloc/diagnosis/text.h"

namespace epochalloc::diagnosis {

const char* name_of(Code code);
// Why a process does not look for holders, or nothing if it does.
std::string reason_for(WalkObstacle obstacle);
// A site's growth, or without any its live bytes, divided among the domains.
std::array<uint64_t, kDomainCount> split_of(const Site& site);
// Whether a site is worth the seconds that addr2line can take.
bool is_notable(const Site& site);

struct Wording {
  const Diagnosis& diagnosis;
  Symbols& symbols;
  std::optional<std::span<const Process* const>> walked;  // none unless holders were asked for
  bool is_running = true;
  uint64_t other_bytes = 0;  // of the family's processes that have no record

  std::string overview() const;
  std::string summary(const Finding& finding) const;
  std::string advice(const Finding& finding) const;  // in advice.cpp
  std::string holders_note() const;
  // All of it. The first lines give the verdict, the holder, the program's line and what to do.
  std::string text() const;

  // The holder that explains a finding, or null.
  const Held* holder_for(const Finding& finding) const;
  // Such as "H5C_protect in libhdf5.so", for the native code under a Python line.
  std::string native_caller(const Place& place) const;
};

}  // namespace epochalloc::diagnosis
