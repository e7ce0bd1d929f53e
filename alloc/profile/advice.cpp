// What to do about a finding. It says only what the evidence supports.
#include <algorithm>

#include "alloc/profile/wording.h"

namespace epochalloc::profile {
namespace {

// Less than this is not worth anyone's time.
constexpr int64_t kNotableBytes = 32 * kMiB;

void point_to_holders(Text& text, const Snapshot& snapshot) {
  const auto is_python = [](const Stack& stack) { return stack.depth != 0 && stack.native == 0; };
  if (std::ranges::none_of(snapshot.stacks, is_python)) return;
  text.add(" `epochalloc diagnose %lu --holders` names what holds it.", snapshot.pid);
}

void name_library(Text& text, const Library& library) {
  text.add("%s keeps memory of its own: %s. ", library.name, library.cure);
}

void advise_on_leak(Text& text, const Snapshot& snapshot, const Finding& finding) {
  if (finding.library != nullptr) name_library(text, *finding.library);
  const Site& site = finding.sites.top[0];
  const bool is_native = snapshot.stacks[site.stack].native != 0;
  const Domain domain = site.main_domain();
  if (is_native && domain == Domain::kMalloc) {
    text.add(
        "These are native blocks: look for a path that skips their free, such as an error path, or "
        "for a container or array that keeps them.");
  } else if (domain == Domain::kMalloc) {
    text.add("The first site calls malloc, for an object that is kept or for native code itself.");
  } else {
    text.add(
        "Find what still refers to the objects made at the first site: a list, a cache, a closure "
        "or a traceback.");
    if (!is_native)
      text.add(" If gc.collect() frees them, they are in a reference cycle: break it.");
  }
  point_to_holders(text, snapshot);
  text.add(" A bounded cache looks the same until it is full.");
  if (finding.trend.epochs == 0) text.add(" So does start-up, when no epochs are marked.");
}

void advise_on_filling(Text& text, const Snapshot& snapshot, const Finding& finding) {
  if (finding.library != nullptr) {
    name_library(text, *finding.library);
  } else {
    text.add("If it will level off too high, bound the cache that the first site fills. ");
  }
  text.add("Ask again later: if it has not levelled off, treat it as a leak.");
  point_to_holders(text, snapshot);
}

void advise_on_outside(Text& text, const Snapshot& snapshot) {
  if (snapshot.has_ucx != 0) {
    text.add(
        "UCX is loaded, and by default some versions queue every munmap and madvise for ever. "
        "Start the process with UCX_RCACHE_MAX_UNRELEASED=1024. ");
  }
  for (const Library& library : kLibraries) {
    if ((snapshot.pools & bit_of(library)) != 0) name_library(text, library);
  }
  const bool has_lost_malloc = (snapshot.lost_hooks & kLostMalloc) != 0;
  if (has_lost_malloc) {
    text.add("Put epochalloc first in this process's LD_PRELOAD, to see malloc's sites. ");
  } else if (snapshot.serves_malloc == 0) {
    text.add(
        "epochalloc is not preloaded here, so malloc's blocks count as outside. To see their "
        "sites, "
        "start the process with `epochalloc run --`, or have its parent pass on LD_PRELOAD. ");
  }
  const bool has_advised =
      snapshot.has_ucx != 0 || snapshot.pools != 0 || snapshot.serves_malloc == 0;
  text.add(
      "%s for code that calls mmap itself, a library with its own allocator, or threads that never "
      "end. `strace -f -k -e trace=mmap -p %lu` shows who maps memory.",
      has_advised ? "Failing that, look" : "Look", snapshot.pid);
}

void advise_on_copying(Text& text, const Copying& copying) {
  const bool blames_collector = 2 * copying.collector_bytes >= copying.copied_bytes;
  if (blames_collector || copying.has_watched_collector == 0) {
    text.add(
        "Call gc.freeze() as each child starts, so that its cycle collector leaves inherited "
        "objects alone. ");
  }
  text.add(
      "Reading a Python object writes to it too, by counting a reference. In the parent, before it "
      "forks, pass the data from the first site to epochalloc.share(), or keep it in arrays. Data "
      "that children really change is best loaded in each, or kept in shared memory.");
}

// Nothing grows, or it is too early to tell. False if there is nothing to say.
bool advise_on_level(Text& text, const Snapshot& snapshot, const Finding& finding) {
  const int64_t live_bytes = snapshot.history().back().live_bytes;
  const int64_t peak_bytes = peak_live_bytes(snapshot);
  const Site& site = finding.sites.top[0];
  if (live_bytes >= kNotableBytes) {
    if (static_cast<int64_t>(2 * site.live_bytes) < live_bytes || site.stack == kUnknownStack) {
      text.add("No one line has allocated most of the live memory.");
    } else if (site.stack == kImportStack) {
      text.add("Most of the live memory came with the modules that were imported.");
    } else {
      if (finding.library != nullptr) name_library(text, *finding.library);
      text.add("One line has allocated most of the live memory, about %s: ",
               Size(std::min(site.live_bytes, static_cast<uint64_t>(live_bytes))).text());
      write_place(text, snapshot, site);
      text.add(".");
    }
    point_to_holders(text, snapshot);
    text.add(" ");
  }
  const bool had_peak = peak_bytes >= 2 * live_bytes + kNotableBytes;
  if (had_peak) {
    text.add("It once held %s live: if that is too much, split the largest messages. ",
             Size(peak_bytes).text());
  }
  return live_bytes >= kNotableBytes || had_peak;
}

}  // namespace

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
      advise_on_level(text, snapshot, finding);
      text.add("Ask again after a few dozen messages, or with no epochs a few seconds of work.");
      break;
    case EPOCHALLOC_VERDICT_STEADY:
      if (!advise_on_level(text, snapshot, finding)) text.add("Nothing: the heap is small. ");
      text.add("A slow leak shows once it has added 4 MiB, so ask again later if in doubt.");
      break;
    case EPOCHALLOC_VERDICT_LEAK:
      advise_on_leak(text, snapshot, finding);
      break;
    case EPOCHALLOC_VERDICT_FILLING:
      advise_on_filling(text, snapshot, finding);
      break;
    case EPOCHALLOC_VERDICT_SAWTOOTH:
      text.add(
          "Objects in reference cycles wait like this for a full collection: break the cycle, or "
          "leave EPOCHALLOC_PACER on, which collects by bytes. If it is a batch or a "
          "buffer that is emptied, empty it sooner. Ask while memory is high to see the site.");
      point_to_holders(text, snapshot);
      break;
    case EPOCHALLOC_VERDICT_COPIED:
      advise_on_copying(text, snapshot.copying);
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
