// What to do about a finding. It says only what the evidence supports.
#include <algorithm>

#include "alloc/diagnosis/wording.h"

namespace epochalloc::diagnosis {
namespace {

// Less than this is not worth anyone's time.
constexpr uint64_t kNotableBytes = 32 * kMiB;

// The first of these texts that a holder's path contains gives its cure.
constexpr std::pair<std::string_view, const char*> kCures[] = {
    {"cyclic garbage",
     "These objects refer to each other, so they wait for the cycle collector. "
     "Break the cycle with a weak reference, or clear a field after use."},
    {"traceback",
     "A stored exception keeps the locals of its frames alive. Store its text "
     "instead, and raise a new exception each time."},
    {"autograd graph",
     "Each tensor keeps its autograd graph. Keep `detach()` or `item()` instead, "
     "or run under `torch.inference_mode()`."},
    {"a view of",
     "Each view keeps the whole array that it was cut from. Keep a `clone()` or "
     "`copy()` instead, and bound the container."},
    {"lru_cache",
     "An lru_cache keeps its arguments, `self` included, and its results. Give it a "
     "smaller maxsize, or cache on the instance."},
    {"-> Task",
     "These asyncio tasks have not ended. Cancel or await each one, and keep no "
     "reference to it afterwards."},
    {"held by native code ->",
     "Native code has references to these objects. Look for a callback "
     "that stays registered, or for a missing Py_DECREF."},
    {"a loop or call",
     "A running loop or call keeps all that it was given. Read the data in "
     "parts, or from a generator."},
};

std::string cure_of(const Library* library) {
  return library == nullptr ? ""
                            : say("{} keeps memory of its own. {}", {library->name, library->cure});
}

std::string advise_on_native(const Wording& words, const Held& held) {
  const std::string caller = words.native_caller(held.site.place);
  const std::string known = cure_of(keeper_of(held.site));
  const std::string objects =
      held.owner.empty() ? ""
                         : say("The program holds {} of that library's objects, such as {}. "
                               "Close or drop those that it does not need.",
                               {count_text(held.objects), held.owner});
  if (!known.empty()) return join({known, objects}, " ");
  return join({say("No Python object refers to this memory{}. It is in that code's own cache, or "
                   "a free is missing, often after an error or a cancellation. Look for a call "
                   "that empties the cache, try a later release, or report the stack below.",
                   {caller.empty() ? "" : ", which " + caller + " allocated"}),
               objects},
              " ");
}

std::string advise_on_holder(const Wording& words, const Held& held) {
  if (held.path == kHeldByNativeCode) return advise_on_native(words, held);
  if (const Library* library = keeper_of(held.site)) return cure_of(library);
  for (const auto& [mark, cure] : kCures) {
    if (contains(held.path, mark)) return cure;
  }
  const size_t items = held.path.find("[...]");
  if (items == std::string::npos)
    return "Empty or drop that object when its contents are done with.";
  return say("Remove entries from {} when they are done with, or limit its size.",
             {held.path.substr(0, items)});
}

// What keeps a site's blocks, as far as it is known.
std::string advise_on_keeping(const Wording& words, const Finding& finding) {
  if (const Held* held = words.holder_for(finding)) return advise_on_holder(words, *held);
  if (finding.sites.empty()) return "";
  const Site& site = finding.sites[0];
  if (const Library* library = keeper_of(site)) return cure_of(library);
  const bool is_native = site.place.stack().native != 0 && site.main_domain() == Domain::kMalloc;
  const WalkObstacle obstacle = site.place.process->snapshot.walk_obstacle;
  const bool can_ask = !words.walked && words.is_running && obstacle == WalkObstacle::kNone;
  return join({is_native ? "Look for a path that skips the free of these blocks, or for a "
                           "container that keeps them."
                         : "Find what keeps the objects that this line makes, such as a list, a "
                           "cache or a reference cycle.",
               can_ask ? "Ask again with --holders, which names it." : ""},
              " ");
}

std::string advise_on_outside(const Wording& words, const Process& process) {
  const Snapshot& snapshot = process.snapshot;
  const std::vector<Mapping>& mappings = words.diagnosis.mappings;
  if (!mappings.empty() && mappings[0].name == kThreadStacks) {
    const Counts counts = snapshot.counts;
    return say("The process has {} thread stacks and {} running threads. {}",
               {count_text(counts.thread_stacks), count_text(counts.threads),
                counts.thread_stacks > 2 * counts.threads
                    ? "A thread keeps its stack after it ends, until it is joined. Call "
                      "pthread_join or pthread_detach for each."
                    : "Make each thread end when its work is done, or use a pool."});
  }
  std::vector<std::string> parts;
  if (snapshot.has_ucx != 0) {
    parts.emplace_back(
        "UCX is loaded, and some versions queue every munmap and madvise for ever. "
        "Start the process with UCX_RCACHE_MAX_UNRELEASED=1024.");
  }
  for (const Library& library : kLibraries) {
    if ((snapshot.pools & library.pool) != 0) parts.push_back(cure_of(&library));
  }
  if ((snapshot.lost_hooks & kLostMalloc) != 0) {
    parts.emplace_back("Put epochalloc first in LD_PRELOAD, to see who calls malloc.");
  } else if (snapshot.serves_malloc == 0) {
    parts.emplace_back(
        "epochalloc is not preloaded here, so malloc's blocks count as outside. "
        "Start the process with `epochalloc run --` to see who allocates them.");
  }
  parts.push_back(
      say("{} for mappings that are never closed, or for a library with its own "
          "allocator. `strace -f -k -e trace=mmap -p {}` shows who maps memory.",
          {parts.empty() ? "Look" : "Failing that, look", std::to_string(process.pid)}));
  return join(parts, " ");
}

std::string advise_on_copying(const Copying& copying) {
  const bool blames_collector =
      2 * copying.collector_bytes >= copying.copied_bytes || copying.has_watched_collector == 0;
  return join({blames_collector ? "Call gc.freeze() as each child starts, so that its cycle "
                                  "collector leaves inherited objects alone."
                                : "",
               "Reading a Python object changes its reference count, which copies its page. Pass "
               "the data to epochalloc.share() before the fork, or keep it in arrays."},
              " ");
}

std::string advise_on_level(const Wording& words, const Finding& finding) {
  if (finding.processes[0]->snapshot.pid == 0) return "Start the process without that setting.";
  const Held* held = words.holder_for(finding);
  if (held != nullptr && held->site.growth_bytes != 0 && finding.code == Code::kSteady) {
    return "This holder has grown, but too little or too unevenly for a leak. If that matters: " +
           advise_on_holder(words, *held);
  }
  const epochalloc_stats stats = stats_of(finding.processes.back()->snapshot);
  const bool is_large = !finding.sites.empty() && finding.sites[0].live_bytes >= kNotableBytes &&
                        finding.sites[0].place.stack().depth != 0;
  const bool had_peak = stats.peak_live_bytes / 2 >= stats.live_bytes + kNotableBytes / 2;
  const std::string advice =
      join({is_large ? "If it uses too much memory, start with that line. " +
                           advise_on_keeping(words, finding)
                     : "",
            had_peak ? say("It once held {}. If that is too much, split the largest messages.",
                           {size_text(stats.peak_live_bytes)})
                     : ""},
           " ");
  return finding.code == Code::kUnknown
             ? join({"Ask again after a few dozen messages, or a few seconds of work.", advice},
                    " ")
         : advice.empty() ? "Nothing. A slow leak shows once it has added 4 MiB."
                          : advice;
}

}  // namespace

std::string Wording::advice(const Finding& finding) const {
  switch (finding.code) {
    case Code::kDiedInMessage:
      return "Have that line work in parts, or refuse so large an input. With "
             "EPOCHALLOC_MESSAGE_LIMIT set, such a message fails and the worker lives.";
    case Code::kLeak:
      return advise_on_keeping(*this, finding) +
             (finding.messages == 0 ? " With no epochs marked, loading data looks like a leak too."
                                    : "");
    case Code::kSlowing:
    case Code::kFillingKnownCache:
      return "Ask again later, to see where it levels off. If that is too high: " +
             advise_on_keeping(*this, finding);
    case Code::kSawtooth:
      if (const Held* held = holder_for(finding)) return advise_on_holder(*this, *held);
      return join(
          {"If these objects are in reference cycles, break the cycle, or leave the collector "
           "on. If they are a batch, empty it sooner. Ask with --holders while memory is high.",
           finding.messages == 0 ? "If each climb is one message, there is no fault." : ""},
          " ");
    case Code::kGrowingOutside:
    case Code::kMostlyOutside:
      return advise_on_outside(*this, *finding.processes[0]);
    case Code::kCopied:
      return advise_on_copying(finding.processes[0]->snapshot.copying);
    case Code::kFragmentation:
      return "A few small blocks outlive the many that were allocated round them. Copy what you "
             "keep out of a large message and drop the rest, or read the message in parts.";
    case Code::kCache:
      return "Lower EPOCHALLOC_RETAIN or leave it unset, and leave EPOCHALLOC_IDLE on.";
    case Code::kSteady:
    case Code::kUnknown:
      return advise_on_level(*this, finding);
    case Code::kCycles:
      return kCures[0].second;
    case Code::kLostMalloc:
    case Code::kLostObjects:
      break;
  }
  return "Run `epochalloc doctor` in the same environment.";
}

}  // namespace epochalloc::diagnosis
