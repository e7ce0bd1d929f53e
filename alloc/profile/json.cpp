#include "alloc/profile/json.h"

#include <algorithm>
#include <utility>

#include "alloc/base/bits.h"

namespace epochalloc::profile {
namespace {

template <class Items, class Write>
void write_list(Text& json, const char* name, const Items& items, Write write) {
  json.add(R"("%s":[)", name);
  const char* separator = "";
  for (const auto& item : items) {
    json.add("%s[", std::exchange(separator, ","));
    write(item);
    json.add("]");
  }
  json.add("],");
}

void write_field(Text& json, const char* name, std::string_view value) {
  json.add(R"("%s":)", name);
  json.add_json_string(value);
  json.add(",");
}

// Only what a sample or the finding refers to is written. The rest is stale.
void write_stacks(Text& json, const Snapshot& snapshot, const Finding& finding) {
  Bitmap<kMostStacks> stacks;
  Bitmap<kTextCells> texts;
  texts.set(0);
  if (finding.cycles && finding.cycles->site) stacks.set(finding.cycles->site->stack);
  for (const Holder& holder : snapshot.walk.listed()) stacks.set(holder.stack);
  for (const Sample& sample : snapshot.live_samples()) {
    stacks.set(sample.stack);
    texts.set(sample.label);
  }
  const char* separator = "";
  json.add(R"("stacks":[)");
  stacks.for_each_set([&](size_t id) {
    const Stack& stack = snapshot.stacks[id];
    json.add(R"(%s[%zu,%d,%d,"%s",[)", std::exchange(separator, ","), id, stack.native, stack.site,
             stack.depth == 0 ? placeholder_of(static_cast<StackId>(id)) : "");
    for (const Frame& frame : std::span(stack.frames, stack.depth)) {
      json.add("%s[%d,%d,%u]", &frame == stack.frames ? "" : ",", frame.file, frame.function,
               frame.position);
      texts.set(frame.file);
      texts.set(frame.function);
    }
    json.add("]]");
  });
  separator = "";
  json.add(R"(],"texts":[)");
  texts.for_each_set([&](size_t id) {
    json.add("%s[%zu,", std::exchange(separator, ","), id);
    json.add_json_string(snapshot.text(static_cast<TextId>(id)));
    json.add("]");
  });
  json.add("],");
}

void write_finding(Text& json, const Snapshot& snapshot, const Finding& finding) {
  char words[2048];
  Text overview(words);
  write_overview(overview, snapshot);
  write_field(json, "overview", words);
  Text summary(words);
  write_summary(summary, snapshot, finding);
  write_field(json, "summary", words);
  Text advice(words);
  write_advice(advice, snapshot, finding);
  write_field(json, "advice", words);
  write_field(json, "verdict", name_of(finding.verdict));
  write_list(json, "sites", finding.sites.listed(), [&](const Site& site) {
    json.add("%d,%d,%lu,%lu,[%lu,%lu,%lu]", site.stack, site.label, site.live_bytes,
             site.growth_bytes, site.domain_bytes[0], site.domain_bytes[1], site.domain_bytes[2]);
  });
  if (finding.cycles && finding.cycles->site) {
    json.add(R"("cycle_stack":%d,)", finding.cycles->site->stack);
  }
  json.add(R"("trend":[%ld,%lu,%lu],)", finding.trend.growth_bytes, finding.trend.epochs,
           finding.trend.duration_ns);
}

void write_walk(Text& json, const Snapshot& snapshot) {
  const Walk& walk = snapshot.walk;
  write_list(json, "holders", walk.listed(), [&](const Holder& holder) {
    json.add_json_string(holder.path);
    json.add(",%lu,%lu,%d", holder.live_bytes, holder.growth_bytes, holder.stack);
  });
  json.add(R"("walk":[%u,%u,%u,%lu,%lu,%lu],)", snapshot.walk_count,
           static_cast<unsigned>(snapshot.walk_obstacle), static_cast<unsigned>(walk.outcome),
           minus_or_zero(snapshot.history().back().time_ns, walk.time_ns), walk.pause_ns,
           walk.objects);
}

}  // namespace

void write_json(Text& json, const Snapshot& snapshot, const Finding& finding) {
  const Point& now = snapshot.history().back();
  json.add("{");
  write_finding(json, snapshot, finding);
  write_stacks(json, snapshot, finding);
  write_walk(json, snapshot);
  write_list(json, "samples", snapshot.live_samples(), [&](const Sample& sample) {
    // A sample may have been taken since the last point.
    const auto epochs = static_cast<int32_t>(snapshot.epochs_ended - sample.born_epoch);
    json.add("%lu,%u,%lu,%d,%d,%d,%d", sample.weight_bytes, sample.size,
             minus_or_zero(now.time_ns, sample.born_ns), std::max(epochs, 0), sample.stack,
             sample.label, sample.domain);
  });
  write_list(json, "history", snapshot.history(), [&](const Point& point) {
    json.add("%lu,%lu,%ld,%ld,%ld,%ld,%ld", now.time_ns - point.time_ns, point.epochs,
             point.live_bytes, point.cached_bytes, point.fragmented_bytes, point.metadata_bytes,
             point.kernel_bytes);
  });
  write_list(json, "mappings", snapshot.outside_mappings(), [&](const Mapping& mapping) {
    json.add_json_string(mapping.name);
    json.add(",%lu,%lu,%ld,%ld", mapping.start, mapping.end, mapping.resident_bytes,
             mapping.growth_bytes);
  });
  write_field(json, "program", snapshot.program);
  write_field(json, "settled_program", snapshot.settled_program);
  json.add(R"("lost_hooks":%d,)", snapshot.lost_hooks);
  json.add(R"("pid":%lu,"start_ticks":%lu,"unix_ns":%lu})", snapshot.pid, snapshot.start_ticks,
           snapshot.unix_ns);
}

}  // namespace epochalloc::profile
