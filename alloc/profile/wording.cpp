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

void advise_on_leak(Text& text, const Snapshot& snapshot, const Finding& finding) {
  const Site& site = finding.sites.top[0];
  const uint64_t* const largest = std::ranges::max_element(site.domain_bytes);
  if (largest == &site.domain_bytes[index_of(Domain::kMalloc)] ||
      snapshot.stacks[site.stack].native != 0) {
    text.add(
        "These are native blocks: look for a path that skips their free, such as an error path, or "
        "for a container or array that keeps them.");
  } else {
    text.add(
        "Find what still refers to the objects made at the first site: a list, a cache, a closure "
        "or a traceback. If gc.collect() frees them, they are in a reference cycle: break it.");
  }
  text.add(" A bounded cache looks the same until it is full.");
  if (finding.trend.epochs == 0) text.add(" So does start-up, when no epochs are marked.");
}

void advise_on_outside(Text& text, const Snapshot& snapshot) {
  if (snapshot.has_ucx != 0) {
    text.add(
        "UCX is loaded, and by default some versions queue every munmap and madvise for ever. "
        "Start the process with UCX_RCACHE_MAX_UNRELEASED=1024. If that is already so: ");
  }
  if (snapshot.serves_malloc == 0) {
    text.add(
        "Another allocator serves malloc here, and its blocks count as outside. Start the process "
        "with `epochalloc run --` to see their sites. If the growth is still outside: ");
  }
  text.add(
      "Look for code that calls mmap itself, a library with its own allocator, or threads that "
      "never end. `strace -f -k -e trace=mmap -p %lu` shows who maps memory.",
      snapshot.pid);
}

void write_cycles(Text& text, const Snapshot& snapshot, const Cycles& cycles) {
  text.add(" Reference cycles keep holding memory: %lu runs of the collector have freed %s",
           cycles.collections, Size(cycles.collected_bytes).text());
  if (cycles.site) {
    const Stack& stack = snapshot.stacks[cycles.site->stack];
    const Frame& frame = stack.frames[stack.site];
    text.add(", about %lu%% of it allocated at ", cycles.site->rank);
    text.add_printable(snapshot.text(frame.file));
    text.add(stack.native != 0 ? "+0x%x" : ":%u", frame.position);
  }
  text.add(".");
}

}  // namespace

const char* name_of(epochalloc_verdict verdict) {
  constexpr const char* kNames[] = {"unknown",       "steady", "leak",
                                    "fragmentation", "cache",  "outside"};
  return kNames[verdict];
}

const char* placeholder_of(StackId stack) {
  return stack == kImportStack ? "(imports)" : "(unknown)";
}

void write_summary(Text& text, const Snapshot& snapshot, const Finding& finding) {
  const Point& now = snapshot.history().back();
  switch (finding.verdict) {
    case EPOCHALLOC_VERDICT_UNKNOWN:
      text.add("There is too little history to judge by: %lu messages, and %s live.", now.epochs,
               Size(now.live_bytes).text());
      break;
    case EPOCHALLOC_VERDICT_STEADY:
      text.add("Nothing keeps growing. %s is live, and its floor rose by %s",
               Size(now.live_bytes).text(), Size(finding.trend.growth_bytes).text());
      write_span(text, finding.trend);
      text.add(": too little or too unevenly for a leak, or it has stopped.");
      break;
    case EPOCHALLOC_VERDICT_LEAK:
      write_growth(text, "Live memory", finding);
      text.add(" The program has not freed it, so no allocator can release it.");
      break;
    case EPOCHALLOC_VERDICT_FRAGMENTATION:
      text.add("%s is free but cannot be released, as it shares pages with the %s that is live.",
               Size(now.fragmented_bytes).text(), Size(now.live_bytes).text());
      break;
    case EPOCHALLOC_VERDICT_CACHE:
      text.add("%s is free, and is kept only for reuse. %s is live.", Size(now.cached_bytes).text(),
               Size(now.live_bytes).text());
      break;
    case EPOCHALLOC_VERDICT_OUTSIDE:
      write_growth(text, "Memory outside epochalloc's heap", finding);
      break;
  }
  if (finding.cycles) write_cycles(text, snapshot, *finding.cycles);
}

void write_advice(Text& text, const Snapshot& snapshot, const Finding& finding) {
  if (finding.cycles) {
    text.add(
        "Break the cycle that holds those objects, with a weak reference or by clearing a field "
        "when the message is done. They are then freed at once, with no collection.");
    if (finding.verdict == EPOCHALLOC_VERDICT_STEADY) return;
    text.add(" Besides that: ");
  }
  switch (finding.verdict) {
    case EPOCHALLOC_VERDICT_UNKNOWN:
      text.add("Ask again after a few dozen messages, or with no epochs a few seconds of work.");
      break;
    case EPOCHALLOC_VERDICT_STEADY:
      text.add(
          "Nothing. A slow leak shows once it has added 4 MiB, so ask again later if in doubt.");
      break;
    case EPOCHALLOC_VERDICT_LEAK:
      advise_on_leak(text, snapshot, finding);
      break;
    case EPOCHALLOC_VERDICT_FRAGMENTATION:
      text.add(
          "A few small blocks outlive the many that were allocated round them. Copy what you keep "
          "out of a large message and drop the rest, or read the message in parts. Later messages "
          "refill the holes.");
      break;
    case EPOCHALLOC_VERDICT_CACHE:
      text.add(
          "Lower EPOCHALLOC_RETAIN or leave it unset, and leave EPOCHALLOC_IDLE on. "
          "epochalloc.purge() releases the cache at once.");
      break;
    case EPOCHALLOC_VERDICT_OUTSIDE:
      advise_on_outside(text, snapshot);
      break;
  }
}

}  // namespace epochalloc::profile
