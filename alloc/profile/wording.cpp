#include "alloc/profile/wording.h"

#include <algorithm>

namespace epochalloc::profile {
namespace {

void write_span(Text& text, const Trend& trend) {
  const uint64_t tenths = trend.duration_ns / (kSecondNs / 10);
  text.add(" over ");
  if (trend.epochs != 0) text.add("%lu messages and ", trend.epochs);
  if (tenths == 0) {
    text.add("%lu ms", trend.duration_ns / kMillisecondNs);
  } else if (tenths < 1200) {
    text.add("%lu.%lu s", tenths / 10, tenths % 10);
  } else {
    text.add("%lu minutes", tenths / 600);
  }
}

void write_growth(Text& text, const char* what, const Finding& finding) {
  text.add("%s grows by ", what);
  if (finding.trend.epochs != 0) {
    text.add("%s a message, or ", Size(finding.bytes_per_message()).text());
  }
  text.add("%s a minute: %s", Size(finding.bytes_per_minute()).text(),
           Size(finding.trend.growth_bytes).text());
  write_span(text, finding.trend);
  text.add(".");
}

void write_lost_hooks(Text& text, const Snapshot& snapshot) {
  if ((snapshot.lost_hooks & kLostMalloc) != 0) {
    text.add(" It has lost the malloc hook: another allocator comes before epochalloc.");
  }
  if ((snapshot.lost_hooks & kLostObjects) != 0) {
    text.add(" It has lost the hook for Python's objects, as with PYTHONMALLOC or -X dev.");
  }
}

void write_copying(Text& text, const Copying& copying, const Finding& finding) {
  text.add(
      "This forked child has copied about %s of the %s that it inherited, which RSS does not "
      "show: ",
      Size(copying.copied_bytes).text(), Size(copying.inherited_bytes).text());
  if (finding.trend.epochs != 0)
    text.add("%s a message, or ", Size(finding.bytes_per_message()).text());
  text.add("%s a minute", Size(finding.bytes_per_minute()).text());
  write_span(text, finding.trend);
  text.add(".");
  if (copying.has_watched_collector == 0) return;
  const uint64_t collector_bytes = std::min(copying.collector_bytes, copying.copied_bytes);
  text.add(" The cycle collector's writes copied %s, and the program's %s.",
           Size(collector_bytes).text(), Size(copying.copied_bytes - collector_bytes).text());
}

void write_cycles(Text& text, const Snapshot& snapshot, const Cycles& cycles) {
  text.add(" Reference cycles keep holding memory: %lu runs of the collector have freed %s",
           cycles.collections, Size(cycles.collected_bytes).text());
  if (cycles.site) {
    text.add(", about %lu%% of it allocated at ", cycles.site->rank);
    write_place(text, snapshot, *cycles.site);
  }
  text.add(".");
}

}  // namespace

const char* name_of(epochalloc_verdict verdict) {
  constexpr const char* kNames[] = {"unknown", "steady",  "leak",     "fragmentation", "cache",
                                    "outside", "filling", "sawtooth", "copied"};
  return kNames[verdict];
}

const char* placeholder_of(StackId stack) {
  return stack == kImportStack ? "(imports)" : "(unknown)";
}

void write_place(Text& text, const Snapshot& snapshot, const Site& site) {
  const Stack& stack = snapshot.stacks[site.stack];
  const Frame& frame = stack.frames[stack.site];
  text.add_printable(snapshot.text(frame.file));
  text.add(stack.native != 0 ? "+0x%x" : ":%u", frame.position);
}

void write_overview(Text& text, const Snapshot& snapshot) {
  const Point& now = snapshot.history().back();
  const int64_t outside_bytes = std::max<int64_t>(now.low_outside_bytes, 0);
  const int64_t spare_bytes = now.cached_bytes + now.fragmented_bytes + now.metadata_bytes;
  text.add(
      "Of the process's %s, %s is live (peak %s), %s cached, %s fragmented and %s outside the "
      "heap.",
      Size(now.live_bytes + spare_bytes + outside_bytes).text(), Size(now.live_bytes).text(),
      Size(std::max(peak_live_bytes(snapshot), now.live_bytes)).text(),
      Size(now.cached_bytes).text(), Size(now.fragmented_bytes).text(), Size(outside_bytes).text());
}

void write_summary(Text& text, const Snapshot& snapshot, const Finding& finding) {
  switch (finding.verdict) {
    case EPOCHALLOC_VERDICT_UNKNOWN:
      text.add("There is too little history to tell whether it grows: %lu messages.",
               snapshot.history().back().epochs);
      break;
    case EPOCHALLOC_VERDICT_STEADY:
      text.add("Nothing keeps growing. Live memory's floor rose by %s",
               Size(finding.trend.growth_bytes).text());
      write_span(text, finding.trend);
      text.add(": too little or too unevenly for a leak, or it has stopped.");
      break;
    case EPOCHALLOC_VERDICT_LEAK:
      write_growth(text, "Live memory", finding);
      text.add(" The program has not freed it, so no allocator can release it.");
      break;
    case EPOCHALLOC_VERDICT_FILLING:
      write_growth(text, "Live memory", finding);
      text.add(finding.trend.slowing ? " But it is slowing, as a cache does that is filling up."
                                     : " But most of that is in a cache that has a bound.");
      break;
    case EPOCHALLOC_VERDICT_SAWTOOTH:
      if (!finding.tooth) break;
      text.add("Live memory climbed from %s to %s", Size(finding.tooth->low_bytes).text(),
               Size(finding.tooth->high_bytes).text());
      write_span(text, finding.trend);
      text.add(", and then fell at once.");
      break;
    case EPOCHALLOC_VERDICT_COPIED:
      write_copying(text, snapshot.copying, finding);
      break;
    case EPOCHALLOC_VERDICT_FRAGMENTATION:
      text.add(
          "What is fragmented is free, but cannot be released, as it shares pages with live "
          "blocks.");
      break;
    case EPOCHALLOC_VERDICT_CACHE:
      text.add("What is cached is free, and is kept only for reuse.");
      break;
    case EPOCHALLOC_VERDICT_OUTSIDE:
      if (finding.trend.persistent) {
        write_growth(text, "Memory outside epochalloc's heap", finding);
      } else {
        text.add(
            "Most memory is outside the heap, where epochalloc can neither release it nor name its "
            "sites.");
      }
      break;
  }
  if (finding.cycles) write_cycles(text, snapshot, *finding.cycles);
  write_lost_hooks(text, snapshot);
}

}  // namespace epochalloc::profile
