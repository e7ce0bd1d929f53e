// Answers the Python package's questions in JSON:
//
//   facts      what one process has recorded, with no judgement
//   stacks     the frames of its samples
//   verdict    a diagnosis, without reading any file
//   diagnosis  a diagnosis, with functions and lines of source
//   holders    the same, with holders
//   costs      what each label's messages cost, with the lines of the worst
//   peaks      the same, without reading any file
#include <algorithm>
#include <deque>
#include <functional>

#include "alloc/diagnosis/costs.h"
#include "alloc/diagnosis/reading.h"
#include "alloc/diagnosis/wording.h"
#include "alloc/format/library.h"

namespace epochalloc::diagnosis {
namespace {

constexpr const char* kDomains[] = {"malloc", "python", "torch"};
constexpr const char* kFaults[] = {
    "", "is not an epochalloc snapshot",
    "is a snapshot in a version of the format that this release cannot read",
    "is cut off before the end of its first snapshot",
    "is damaged: no snapshot in it matches its checksum"};

Json json_of(const Location& location) {
  return Json::object({{"file", location.file},
                       {"line", location.line != 0 ? Json(location.line) : Json()},
                       {"function", location.function}});
}

Json stack_json(const std::vector<Location>& stack) {
  return Json::list(stack, [](const Location& location) { return json_of(location); });
}

Json json_of(const Site& site, Symbols& symbols) {
  const std::vector stack = symbols.stack_of(site.place, is_notable(site));
  const Location& location = stack[site.place.stack().site];
  const std::array split = split_of(site);
  return Json::object({{"file", location.file},
                       {"line", location.line != 0 ? Json(location.line) : Json()},
                       {"function", location.function},
                       {"source", Json::or_null(symbols.source_of(site.place, location))},
                       {"label", Json::or_null(site.main_label().first)},
                       {"live_bytes", site.live_bytes},
                       {"growth_bytes", site.growth_bytes},
                       {"stack", stack_json(stack)},
                       {"domains", Json::object({{kDomains[0], split[0]},
                                                 {kDomains[1], split[1]},
                                                 {kDomains[2], split[2]}})}});
}

Json json_of(const Held& held, Symbols& symbols) {
  const std::vector stack = symbols.stack_of(held.site.place, is_notable(held.site));
  return Json::object({{"path", held.path},
                       {"live_bytes", held.site.live_bytes},
                       {"growth_bytes", held.site.growth_bytes},
                       {"site", json_of(stack[held.site.place.stack().site])},
                       {"stack", stack_json(stack)},
                       {"label", Json::or_null(held.site.main_label().first)},
                       {"owner", Json::or_null(held.owner)}});
}

Json per_message(const Finding& finding) {
  return finding.messages > 0 ? Json(finding.bytes_per_message()) : Json();
}

uint64_t power_of_ten(uint64_t number) {
  return number < 10 ? std::min<uint64_t>(number, 1) : 10 * power_of_ten(number / 10);
}

// Forked processes have their parent's samples too, and each of those counts once.
Json survivors_json(std::span<const Process> processes) {
  std::map<std::tuple<uint64_t, uint64_t, std::string, uint8_t>, uint64_t> groups;
  std::map<uint64_t, const Process*> first_with;
  for (const Process& process : processes) {
    const Snapshot& snapshot = process.snapshot;
    for (const Sample& sample : snapshot.live_samples()) {
      if (first_with.emplace(sample.born_ns, &process).first->second != &process) continue;
      // A sample may have been taken since the last point.
      const int32_t epochs =
          std::max(static_cast<int32_t>(snapshot.epochs_ended - sample.born_epoch), 0);
      const uint64_t age_ns = minus_or_zero(snapshot.history().back().time_ns, sample.born_ns);
      groups[{power_of_ten(epochs), power_of_ten(age_ns / kSecondNs), snapshot.text(sample.label),
              sample.domain}] += sample.weight_bytes;
    }
  }
  return Json::list(groups, [](const auto& group) {
    const auto& [epochs, seconds, label, domain] = group.first;
    return Json::object({{"min_age_epochs", epochs},
                         {"min_age_seconds", seconds},
                         {"label", Json::or_null(label)},
                         {"domain", kDomains[domain]},
                         {"live_bytes", group.second}});
  });
}

Json diagnosis_json(const Wording& words) {
  const Diagnosis& diagnosis = words.diagnosis;
  const Finding& first = diagnosis.findings[0];
  const auto cycles = std::ranges::find(diagnosis.findings, Code::kCycles, &Finding::code);
  const bool has_cycle_site = cycles != diagnosis.findings.end() && !cycles->sites.empty();
  const auto to_json = [&](const auto& item) { return json_of(item, words.symbols); };
  const auto finding_json = [&](const Finding& finding) {
    return Json::object({{"code", name_of(finding.code)},
                         {"summary", words.summary(finding)},
                         {"advice", words.advice(finding)},
                         {"label", Json::or_null(finding.label)},
                         {"growth_bytes_per_message", per_message(finding)},
                         {"growth_bytes_per_minute", finding.bytes_per_minute},
                         {"pids", Json::list(finding.processes, [](const Process* process) {
                            return process->pid;
                          })}});
  };
  const auto count_json = [](const Count& count) {
    return Json::object({{"name", count.name},
                         {"count", count.count},
                         {"growth", count.growth != 0 ? Json(count.growth) : Json()}});
  };
  const auto mapping_json = [](const Mapping& mapping) {
    return Json::object({{"kind", mapping.name},
                         {"start", mapping.start},
                         {"end", mapping.end},
                         {"resident_bytes", mapping.resident_bytes},
                         {"growth_bytes", mapping.growth_bytes}});
  };
  return Json::object({{"verdict", name_of(first.code)},
                       {"label", Json::or_null(first.label)},
                       {"overview", words.overview()},
                       {"summary", words.summary(first)},
                       {"advice", words.advice(first)},
                       {"growth_bytes_per_message", per_message(first)},
                       {"growth_bytes_per_minute", first.bytes_per_minute},
                       {"findings", Json::list(diagnosis.findings, finding_json)},
                       {"sites", Json::list(first.sites, to_json)},
                       {"holders", Json::list(diagnosis.holders, to_json)},
                       {"holders_note", Json::or_null(words.holders_note())},
                       {"counts", Json::list(diagnosis.counts, count_json)},
                       {"mappings", Json::list(diagnosis.mappings, mapping_json)},
                       {"survivors", survivors_json(diagnosis.processes)},
                       {"cycle_site", has_cycle_site ? to_json(cycles->sites[0]) : Json()},
                       {"text", words.text()}});
}

Json facts_json(const Snapshot& snapshot) {
  const auto unix_seconds = [&](uint64_t time_ns) {
    const uint64_t age_ns = minus_or_zero(snapshot.history().back().time_ns, time_ns);
    return (static_cast<double>(snapshot.unix_ns) - static_cast<double>(age_ns)) / 1e9;
  };
  const auto spike_json = [&](const Spike& spike) {
    const Json fields[] = {unix_seconds(spike.time_ns), snapshot.labels[spike.label].text,
                           uint64_t{spike.peak_bytes}};
    return Json::list(fields, std::identity());
  };
  const auto point_json = [&](const Point& point) {
    const Json figures[] = {
        unix_seconds(point.time_ns), point.epochs,         point.live_bytes,  point.cached_bytes,
        point.fragmented_bytes,      point.metadata_bytes, point.kernel_bytes};
    return Json::list(figures, std::identity());
  };
  return Json::object({{"pid", snapshot.pid},
                       {"program", snapshot.program},
                       {"settled_program", snapshot.settled_program},
                       {"unix_ns", snapshot.unix_ns},
                       {"stats", Json::list(snapshot.stats, std::identity())},
                       {"history", Json::list(snapshot.history(), point_json)},
                       {"walks", snapshot.walk_count},
                       {"parent_pid", snapshot.parent_pid},
                       {"start_ticks", snapshot.start_ticks},
                       {"spikes", Json::list(snapshot.spikes, spike_json)},
                       {"obstacle", Json::or_null(reason_for(snapshot.walk_obstacle))}});
}

Json costs_json(std::span<const Process> processes, Symbols& symbols) {
  return Json::list(costs_of(processes), [&](const Cost& cost) {
    const LabelRow& sums = cost.sums;
    const bool has_limit = sums.limit_bytes != 0 && sums.limit_bytes != EPOCHALLOC_LIMIT_AUTO;
    return Json::object(
        {{"label", cost.label},
         {"count", sums.messages},
         {"median_peak_bytes", cost.quantile(0.5)},
         {"p99_peak_bytes", cost.quantile(0.99)},
         {"max_peak_bytes", sums.max_peak_bytes},
         {"total_peak_bytes", sums.total_peak_bytes},
         {"approximate", Json::boolean(cost.is_coarse || sums.approximate_messages != 0)},
         {"failed_count", sums.failed_messages},
         {"limit_bytes", has_limit ? Json(sums.limit_bytes) : Json()},
         {"sites",
          Json::list(cost.sites, [&](const Site& site) { return json_of(site, symbols); })},
         {"histogram", Json::list(cost.histogram, [](const auto& entry) {
            return Json::list(std::array{entry.first, entry.second}, std::identity());
          })}});
  });
}

Json stacks_json(const Process& process, Symbols& symbols) {
  return Json::list(process.snapshot.live_samples(), [&](const Sample& sample) {
    return Json::object({{"bytes", sample.weight_bytes},
                         {"size", sample.size},
                         {"label", process.snapshot.text(sample.label)},
                         {"domain", kDomains[sample.domain]},
                         {"stack", stack_json(symbols.stack_of({&process, sample.stack}))}});
  });
}

Json answer(std::string_view question, std::span<const epochalloc_diagnosis_input> inputs,
            uint64_t other_bytes) {
  std::deque<Slot> slots;
  std::vector<Process> processes;
  for (const epochalloc_diagnosis_input& input : inputs) {
    const Fault fault = read_published({input.file, input.file_bytes}, slots.emplace_back());
    if (fault != Fault::kNone) return Json::object({{"error", kFaults[static_cast<int>(fault)]}});
    const Snapshot& snapshot = slots.back().snapshot;
    processes.push_back({snapshot, input.pid != 0 ? input.pid : snapshot.pid,
                         minus_or_zero(input.unix_ns, snapshot.unix_ns), input.proportional_bytes,
                         input.root, input.has_died});
  }
  Symbols symbols(question == "verdict" || question == "peaks" ? Symbols::Depth::kNone
                                                               : Symbols::Depth::kLines);
  if (question == "facts") return facts_json(processes[0].snapshot);
  if (question == "costs" || question == "peaks") return costs_json(processes, symbols);
  if (question == "stacks") return stacks_json(processes[0], symbols);

  std::vector<const Process*> walked;
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (inputs[index].with_holders) walked.push_back(&processes[index]);
  }
  const Diagnosis diagnosis = diagnose(processes, walked);
  Wording words{diagnosis, symbols, std::nullopt, inputs[0].unix_ns != 0, other_bytes};
  if (question == "holders" || !walked.empty()) words.walked = walked;
  return diagnosis_json(words);
}

}  // namespace
}  // namespace epochalloc::diagnosis

void epochalloc_diagnosis_answer(const char* question, const epochalloc_diagnosis_input* inputs,
                                 size_t count, uint64_t other_bytes,
                                 void (*deliver)(const char* json)) try {
  deliver(epochalloc::diagnosis::answer(question, {inputs, count}, other_bytes).text.c_str());
} catch (const std::bad_alloc&) {
  deliver(R"({"error":"cannot be read, as memory is exhausted"})");
}
