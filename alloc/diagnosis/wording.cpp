#include "alloc/diagnosis/wording.h"

#include <algorithm>
#include <numeric>

namespace epochalloc::diagnosis {
namespace {

constexpr size_t kMostRows = 5;
constexpr size_t kMostCallers = 3;
constexpr uint64_t kNotableSiteBytes = 4 * kMiB;
constexpr const char* kDomainNames[] = {"malloc blocks", "Python objects", "tensor storage"};

using Lines = std::vector<std::string>;

std::string text_of(const Location& location) {
  return location.file + (location.line != 0 ? ':' + std::to_string(location.line) : "") +
         (location.function.empty() ? "" : " in " + location.function);
}

std::string amount_of(const Site& site) {
  return site.growth_bytes != 0 ? '+' + size_text(site.growth_bytes) : size_text(site.live_bytes);
}

// A row is an amount, aligned to the right, with lines of text beside it.
void add_row(Lines& lines, std::string amount, const Lines& texts) {
  for (const std::string& text : texts) {
    if (text.empty()) continue;
    lines.push_back(
        say("{}{}  {}", {std::string(minus_or_zero(13, amount.size()), ' '), amount, text}));
    amount.clear();
  }
}

void add_section(Lines& lines, const std::string& heading, const Lines& rows) {
  if (rows.empty()) return;
  lines.insert(lines.end(), {"", heading});
  lines.insert(lines.end(), rows.begin(), rows.end());
}

std::string message_text(const std::string& label) {
  return label.empty() ? "a message" : say(R"(message "{}")", {label});
}

// How a process died, if no one message was the cause.
std::string death_of(const Snapshot& snapshot, const Finding& finding) {
  if (finding.is_growth()) return "The process died after slow growth.";
  if (snapshot.open_message_count == 0)
    return "The process has died, and was last seen outside any message.";
  const OpenMessage& message = snapshot.open_messages[0];
  return say("The process was last seen in {}, which had grown by only {}.",
             {message_text(snapshot.labels[message.label].text), size_text(message.growth_bytes)});
}

std::string rate_of(const Finding& finding) {
  std::string per_minute = size_text(finding.bytes_per_minute) + " a minute";
  if (finding.messages <= 0) return per_minute;
  const std::string label = finding.label.empty() ? "" : '"' + finding.label + "\" ";
  return say("{} with each {}message, or {}",
             {size_text(finding.bytes_per_message()), label, per_minute});
}

std::string summary_of_copying(const Finding& finding) {
  uint64_t collector_bytes = 0;
  for (const Process* process : finding.processes) {
    const Copying& copying = process->snapshot.copying;
    collector_bytes += std::min(copying.collector_bytes, copying.copied_bytes);
  }
  const Copying& first = finding.processes[0]->snapshot.copying;
  return say(
      "About {} has been copied from the {} that the parent shared when it forked. RSS does "
      "not show this.{}",
      {size_text(finding.bytes), size_text(first.inherited_bytes),
       first.has_watched_collector == 0
           ? ""
           : " The cycle collector's writes copied " + size_text(collector_bytes) + '.'});
}

std::string summary_of(const Finding& finding) {
  const std::string size = size_text(finding.bytes);
  switch (finding.code) {
    case Code::kDiedInMessage:
      return say("The process died in {}, which had grown by {}.",
                 {message_text(finding.label), size});
    case Code::kLeak:
      return say("Live memory grows by {}.", {rate_of(finding)});
    case Code::kGrowingOutside:
      return say("Memory outside epochalloc's heap grows by {}.", {rate_of(finding)});
    case Code::kSawtooth:
      return say("Live memory climbs by {}, and after {} it falls at once.",
                 {rate_of(finding), size});
    case Code::kSlowing:
      return say("Live memory grows by {}, but is slowing like a cache that fills up.",
                 {rate_of(finding)});
    case Code::kFillingKnownCache:
      return say("Live memory grows by {}, mostly in a cache that has a bound.",
                 {rate_of(finding)});
    case Code::kCopied:
      return summary_of_copying(finding);
    case Code::kFragmentation:
      return size + " is free, but cannot be released because it shares pages with live blocks.";
    case Code::kCache:
      return size + " is free, and is kept only for reuse.";
    case Code::kMostlyOutside:
      return size + " is outside the heap, where epochalloc can neither release nor trace it.";
    case Code::kSteady:
      return "Nothing keeps growing.";
    case Code::kUnknown:
      return finding.processes[0]->snapshot.pid == 0
                 ? "Nothing is recorded, because EPOCHALLOC_DIAGNOSIS is off or EPOCHALLOC_DISABLE "
                   "is on."
                 : "There is too little history to tell whether memory grows.";
    case Code::kCycles:
      return say("Reference cycles keep holding memory. The collector has had to free {}.", {size});
    case Code::kLostMalloc:
      return "It has lost the malloc hook, because another allocator comes before epochalloc.";
    case Code::kLostObjects:
      break;
  }
  return "It has lost the hook for Python's objects, as happens with PYTHONMALLOC or -X dev.";
}

Lines details_of(const Wording& words, const Site& site, bool with_callers) {
  const std::vector stack = words.symbols.stack_of(site.place, is_notable(site));
  const size_t at = site.place.stack().site;
  Lines domains;
  for (size_t domain = 0; domain < kDomainCount; ++domain) {
    if (const uint64_t bytes = split_of(site)[domain]) {
      domains.push_back(say("{} {}", {size_text(bytes), kDomainNames[domain]}));
    }
  }
  const std::string label = site.main_label().first;
  Lines lines = {text_of(stack[at]), words.symbols.source_of(site.place, stack[at]),
                 join(domains, ", ") + (label.empty() ? "" : say(R"(; label "{}")", {label}))};
  for (size_t index = 0; with_callers && index < std::min(stack.size(), at + 1 + kMostCallers);
       ++index) {
    if (index != at)
      lines.push_back((index < at ? "inside " : "called from ") + text_of(stack[index]));
  }
  return lines;
}

std::string line_of(const Wording& words, const Site& site) {
  const Location location = words.symbols.site_of(site.place, is_notable(site));
  const std::string native = words.native_caller(site.place);
  return join({text_of(location), words.symbols.source_of(site.place, location)}, ": ") +
         (native.empty() ? "" : say(" (by {})", {native}));
}

Lines headlines(const Wording& words, const Finding& finding) {
  Lines lines = {say("{}: {}", {name_of(finding.code), words.summary(finding)})};
  const Held* held = words.holder_for(finding);
  if (held != nullptr) {
    lines.push_back(say("Holder: {} ({})", {held->path, amount_of(held->site)}));
  } else if (finding.sites.empty() && !words.diagnosis.mappings.empty() && finding.bytes != 0) {
    lines.push_back(say("Mostly in: {}", {words.diagnosis.mappings[0].name}));
  }
  const Site* site = held != nullptr         ? &held->site
                     : finding.sites.empty() ? nullptr
                                             : finding.sites.data();
  const bool is_calm = finding.code == Code::kSteady || finding.code == Code::kUnknown;
  if (site != nullptr && (!is_calm || (is_notable(*site) && site->place.stack().depth != 0))) {
    lines.push_back("Allocated at: " + line_of(words, *site));
  }
  lines.push_back("What to do: " + words.advice(finding));
  return lines;
}

void add_details(const Wording& words, Lines& lines) {
  const Diagnosis& diagnosis = words.diagnosis;
  Lines rows;
  for (const Held& held : diagnosis.holders) {
    const Location location = words.symbols.site_of(held.site.place, is_notable(held.site));
    add_row(rows, amount_of(held.site),
            {held.path, say("{} in all; allocated at {}",
                            {size_text(held.site.live_bytes), text_of(location)})});
  }
  if (words.walked) rows.push_back("  " + words.holders_note());
  add_section(lines, "Holders (estimated from samples):", std::exchange(rows, {}));

  const Finding& first = diagnosis.findings[0];
  for (const Site& site : std::span(first.sites).first(std::min(first.sites.size(), kMostRows))) {
    const bool is_first = &site == first.sites.data();
    if (!is_first && site.rank < first.sites[0].rank / 20) break;
    add_row(rows, amount_of(site), details_of(words, site, is_first && first.code < Code::kSteady));
  }
  add_section(lines, "Sites (estimated from samples):", std::exchange(rows, {}));

  for (const Mapping& mapping : diagnosis.mappings) {
    if (rows.size() == kMostRows) break;
    const std::string range =
        say(", the largest at {}-{}", {hex_text(mapping.start), hex_text(mapping.end)});
    add_row(rows,
            first.is_growth() ? '+' + size_text(mapping.growth_bytes)
                              : size_text(mapping.resident_bytes),
            {mapping.name + (mapping.end != 0 ? range : "")});
  }
  add_section(lines, "Mappings outside the heap:", rows);
}

}  // namespace

const char* name_of(Code code) {
  constexpr const char* kNames[] = {"message", "leak",    "outside",       "sawtooth", "filling",
                                    "filling", "copied",  "fragmentation", "cache",    "outside",
                                    "steady",  "unknown", "cycles",        "hook",     "hook"};
  return kNames[static_cast<size_t>(code)];
}

std::string reason_for(WalkObstacle obstacle) {
  constexpr const char* kReasons[] = {
      "epochalloc's Python hooks are not installed: use `epochalloc run --`, or `install()`",
      "",
      "a free-threaded build has no GIL to keep its objects still",
      "the layout of this CPython build is not known: those of 3.10 to 3.15 are",
      "EPOCHALLOC_HOLDERS is off",
      "EPOCHALLOC_IDLE=off leaves it no thread to hear the question",
      "it cannot load epochalloc's diagnosis library, which may have been upgraded or removed"};
  return kReasons[static_cast<size_t>(obstacle)];
}

std::array<uint64_t, kDomainCount> split_of(const Site& site) {
  std::array split = site.domain_ranks;
  const double sum = std::max(std::accumulate(split.begin(), split.end(), 0.0), 1.0);
  const auto bytes =
      static_cast<double>(site.growth_bytes != 0 ? site.growth_bytes : site.live_bytes);
  for (uint64_t& part : split)
    part = static_cast<uint64_t>(static_cast<double>(part) / sum * bytes);
  return split;
}

bool is_notable(const Site& site) {
  return site.growth_bytes != 0 || site.live_bytes >= kNotableSiteBytes;
}

std::string Wording::overview() const {
  if (diagnosis.processes.size() > 1) {
    Lines parts;
    uint64_t total_bytes = other_bytes;
    for (const Process& process : diagnosis.processes) {
      total_bytes += process.proportional_bytes;
      parts.push_back(say("{} in process {}",
                          {size_text(process.proportional_bytes), std::to_string(process.pid)}));
    }
    if (other_bytes != 0) parts.push_back(size_text(other_bytes) + " in others");
    return say("The service uses {}, with shared pages counted once: {}.",
               {size_text(total_bytes), join(parts, ", ")});
  }
  const Snapshot& snapshot = diagnosis.processes[0].snapshot;
  const Point& now = snapshot.history().back();
  const int64_t outside_bytes = std::max<int64_t>(now.low_outside_bytes, 0);
  const int64_t spare_bytes = now.cached_bytes + now.fragmented_bytes + now.metadata_bytes;
  return say(
      "Of the process's {}, {} is live (peak {}), {} cached, {} fragmented and {} outside the "
      "heap.",
      {size_text(now.live_bytes + spare_bytes + outside_bytes), size_text(now.live_bytes),
       size_text(stats_of(snapshot).peak_live_bytes), size_text(now.cached_bytes),
       size_text(now.fragmented_bytes), size_text(outside_bytes)});
}

std::string Wording::summary(const Finding& finding) const {
  const Process& first = diagnosis.processes[0];
  if (first.has_died && &finding == diagnosis.findings.data() &&
      finding.code != Code::kDiedInMessage) {
    return join({death_of(first.snapshot, finding), summary_of(finding)}, " ");
  }
  if (diagnosis.processes.size() == 1 || finding.code == Code::kSteady) return summary_of(finding);
  return say("{} This holds for {} of {} processes.",
             {summary_of(finding), count_text(finding.processes.size()),
              count_text(diagnosis.processes.size())});
}

std::string Wording::holders_note() const {
  if (!walked) return "";
  if (walked->empty()) {
    return say("There was no walk: {}.",
               {reason_for(diagnosis.processes[0].snapshot.walk_obstacle)});
  }
  const Snapshot& slowest = (*std::ranges::max_element(*walked, {}, [](const Process* process) {
                              return process->snapshot.walk.pause_ns;
                            }))->snapshot;
  const Walk& walk = slowest.walk;
  const uint64_t age_seconds =
      minus_or_zero(slowest.history().back().time_ns, walk.time_ns) / kSecondNs;
  constexpr const char* kLimits[] = {
      "", "This answer is partial: it gave up at its limit of time, EPOCHALLOC_HOLDERS_PAUSE.",
      "This answer is partial: it gave up at its limit of memory."};
  return join(
      {diagnosis.processes.size() == 1
           ? ""
           : say("Holders come from {} of {} processes{}.",
                 {count_text(walked->size()), count_text(diagnosis.processes.size()),
                  walked->size() == diagnosis.processes.size()
                      ? ""
                      : ", as a master that only waits or a worker that hangs cannot answer"}),
       say("The walk of {} objects took {} ms{}.",
           {count_text(walk.objects), count_text(walk.pause_ns / kMillisecondNs),
            age_seconds == 0 ? "" : say(", {} s before this snapshot", {count_text(age_seconds)})}),
       kLimits[static_cast<size_t>(walk.outcome)]},
      " ");
}

const Held* Wording::holder_for(const Finding& finding) const {
  const bool is_first = &finding == diagnosis.findings.data();
  if (finding.sites.empty() || finding.code == Code::kDiedInMessage ||
      (!is_first && !finding.is_growth()))
    return nullptr;
  for (const Held& held : diagnosis.holders) {
    if (finding.code == Code::kSteady && held.site.growth_bytes >= 4 * kMiB) return &held;
  }
  for (const Held& held : diagnosis.holders) {
    // Where two labels leak, each has the holder of its own site.
    const bool is_own = std::ranges::any_of(
        finding.sites, [&](const Site& site) { return site.place.key() == held.site.place.key(); });
    if (finding.code >= Code::kSteady ? is_notable(held.site) : is_own) return &held;
  }
  const bool has_growing =
      !diagnosis.holders.empty() && diagnosis.holders[0].site.growth_bytes != 0;
  return is_first && finding.is_growth() && has_growing ? diagnosis.holders.data() : nullptr;
}

// A library's innermost functions are usually its wrappers round malloc, which say nothing.
std::string Wording::native_caller(const Place& place) const {
  const std::vector stack = symbols.stack_of(place, false);
  std::string caller;
  for (size_t index = 0; index < place.stack().site && place.stack().native == 0; ++index) {
    if (!place.frames()[index].is_native()) break;
    const auto& [file, line, function, symbol] = stack[index];
    const std::string module = file.substr(file.rfind('/') + 1);
    const bool is_telling = !function.empty() && !contains(function, "alloc");
    if (caller.empty() || is_telling) {
      caller =
          function.empty() ? module : function + " in " + module.substr(0, module.rfind("+0x"));
    }
    if (is_telling) break;
  }
  return caller;
}

std::string Wording::text() const {
  Lines lines = headlines(*this, diagnosis.findings[0]);
  Lines counts;
  for (const auto& [name, count, growth] : diagnosis.counts) {
    counts.push_back(say(
        "{} {}{}", {count_text(count), name, growth != 0 ? " (+" + count_text(growth) + ')' : ""}));
  }
  if (!counts.empty()) lines.push_back("Also growing: " + join(counts, ", "));
  for (const Finding& finding : std::span(diagnosis.findings).subspan(1)) {
    const Lines more = headlines(*this, finding);
    add_section(lines, more[0], {more.begin() + 1, more.end()});
  }
  lines.insert(lines.end(), {"", overview()});
  add_details(*this, lines);
  std::string whole;
  for (const std::string& line : lines) whole += printable(line) + '\n';
  return whole;
}

}  // namespace epochalloc::diagnosis
