// Ranks the lines of code that live samples were allocated at. Every figure is an estimate.
#pragma once

#include <array>
#include <map>
#include <string>
#include <vector>

#include "alloc/diagnosis/trend.h"

namespace epochalloc::diagnosis {

// The record of one process, with what its reader knows besides.
struct Process {
  const Snapshot& snapshot;
  uint64_t pid = 0;
  uint64_t silent_ns = 0;  // how long it has lived since it took the snapshot
  uint64_t proportional_bytes = 0;
  const char* root = "";  // a prefix for its paths, if it is in a container
  bool has_died = false;
};

// A stack in one process's record.
struct Place {
  const Process* process = nullptr;
  StackId id = kUnknownStack;

  const Stack& stack() const { return process->snapshot.stacks[id]; }
  std::span<const Frame> frames() const { return {stack().frames, stack().depth}; }
  std::string_view text(TextId text_id) const { return process->snapshot.text(text_id); }
  // Equal for all stacks that have the same site, in any process.
  std::string key() const;
};

struct Site {
  Place place;  // of the stacks that lead here, the one that counts most
  uint64_t rank = 0;
  uint64_t live_bytes = 0;
  uint64_t inherited_bytes = 0;  // the part of that which a parent allocated
  uint64_t growth_bytes = 0;
  std::array<uint64_t, kDomainCount> domain_ranks = {};
  std::map<std::string, uint64_t> label_ranks = {};

  Domain main_domain() const;
  // The label that counts most, and the fraction of the rank that it has.
  std::pair<std::string, double> main_label() const;
};

// Each list has the highest rank first.
using Sites = std::vector<Site>;

uint64_t growth_of(const Sites& sites);
// The earliest mark in the window's first half, or kMarks if there is none.
size_t mark_within(const Snapshot& snapshot, const Window& window);

Sites sites_by_live_bytes(const Process& process);
// By what was allocated in the window, up to `fraction` of the way through it, and has stayed.
Sites sites_by_growth(const Process& process, const Window& window, double fraction);
// By what a message that is still open has allocated, which counts as growth.
Sites sites_of_message(const Process& process, const OpenMessage& message);
// By the cyclic garbage that the collector has freed.
Sites sites_by_garbage(const Process& process);
// By what a forked child has copied, which counts as growth.
Sites sites_by_copying(const Process& process);
// By the number of small blocks that have stayed, since each can pin a page.
Sites sites_by_pinning(const Process& process, const Window& window);

// For each sample, how many of its bytes are growth rather than the turnover of a full cache.
std::vector<uint64_t> growth_of_samples(const Process& process);

}  // namespace epochalloc::diagnosis
