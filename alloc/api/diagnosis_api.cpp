// The C interface to diagnosis/. Unlike the recording, it runs outside malloc and may take locks.
#include <dlfcn.h>
#include <link.h>

#include <cerrno>

#include "alloc/api/observer.h"
#include "alloc/api/private_api.h"
#include "alloc/api/scratch.h"
#include "alloc/os/clocks.h"
#include "alloc/profile/json.h"

namespace epochalloc::process {
namespace {

using namespace profile;

static_assert(std::size(epochalloc_diagnosis{}.sites) == kMostSites);

// The exported function that holds the frame, if its module is still loaded.
const char* native_function(const char* module, uint32_t offset) {
  void* handle = dlopen(module, RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) dlerror();
  if (handle == nullptr && is_program(module)) handle = dlopen(nullptr, RTLD_LAZY);
  if (handle == nullptr) return "";
  const link_map* loaded = nullptr;
  Dl_info symbol{};
  if (dlinfo(handle, RTLD_DI_LINKMAP, &loaded) == 0) {
    dladdr(pointer_to(loaded->l_addr + offset), &symbol);
  }
  dlclose(handle);
  return symbol.dli_sname != nullptr ? symbol.dli_sname : "";
}

void fill_site(epochalloc_site& out, const Snapshot& snapshot, const Site& site) {
  const Stack& stack = snapshot.stacks[site.stack];
  const Frame& frame = stack.frames[stack.site];
  const char* file = stack.depth != 0 ? snapshot.text(frame.file) : placeholder_of(site.stack);
  Text(out.file).add("%s", file);
  Text(out.label).add("%s", snapshot.text(site.label));
  Text(out.function)
      .add("%s", stack.native != 0 ? native_function(file, frame.position)
                                   : snapshot.text(frame.function));
  (stack.native != 0 ? out.offset : out.line) = frame.position;
  out.live_bytes = site.live_bytes;
  out.growth_bytes = site.growth_bytes;
  std::ranges::copy(site.domain_bytes, out.domain_bytes);
}

void write_site(Text& text, const epochalloc_site& site) {
  const uint64_t bytes = site.growth_bytes != 0 ? site.growth_bytes : site.live_bytes;
  text.add("  %s%s at ", site.growth_bytes != 0 ? "+" : "", Size(bytes).text());
  text.add_printable(site.file);
  if (site.line != 0) text.add(":%u", site.line);
  if (site.offset != 0) text.add("+0x%x", site.offset);
  if (*site.function != '\0') text.add(" in ");
  text.add_printable(site.function);
  if (*site.label != '\0') text.add(", label ");
  text.add_printable(site.label);
  text.add("\n");
}

void fill_diagnosis(epochalloc_diagnosis& out, const Snapshot& snapshot) {
  const Finding finding = judge(snapshot, 0);
  out.verdict = finding.verdict;
  out.growth_bytes_per_message = finding.bytes_per_message();
  out.growth_bytes_per_minute = finding.bytes_per_minute();

  Text text(out.text);
  write_overview(text, snapshot);
  text.add("\n%s: ", name_of(finding.verdict));
  write_summary(text, snapshot, finding);
  text.add("\n%s", finding.sites.count != 0 ? "Sites, estimated from samples:\n" : "");
  for (const Site& site : finding.sites.listed()) {
    fill_site(out.sites[out.site_count], snapshot, site);
    write_site(text, out.sites[out.site_count++]);
  }
  for (const Mapping& mapping : snapshot.outside_mappings()) {
    if (finding.verdict != EPOCHALLOC_VERDICT_OUTSIDE || mapping.growth_bytes <= 0) continue;
    text.add("  +%s in %s", Size(mapping.growth_bytes).text(), mapping.name);
    if (mapping.end != 0) text.add(" at %lx-%lx", mapping.start, mapping.end);
    text.add("\n");
  }
  text.add("What to do: ");
  write_advice(text, snapshot, finding);
  text.add("\n");
}

const char* text_of(Fault fault) {
  switch (fault) {
    case Fault::kNone:
      return nullptr;
    case Fault::kForeign:
      return "is not an epochalloc snapshot";
    case Fault::kOtherVersion:
      return "is a snapshot in a version of the format that this release cannot read";
    case Fault::kCutOff:
      return "is cut off before the end of its first snapshot";
    case Fault::kDamaged:
      break;
  }
  return "is damaged: no snapshot in it matches its checksum";
}

}  // namespace
}  // namespace epochalloc::process

using namespace epochalloc::process;

int epochalloc_diagnose(epochalloc_diagnosis* diagnosis) noexcept {
  if (diagnosis == nullptr || diagnosis->size < sizeof diagnosis->size) return EINVAL;
  struct Work {
    Snapshot snapshot;
    epochalloc_diagnosis result;
  };
  const Scratch<Work> work;
  if (work.get() == nullptr) return ENOMEM;
  epochalloc_diagnosis& result = work.get()->result;
  result.size = std::min<uint64_t>(diagnosis->size, sizeof result);
  if (take_snapshot(work.get()->snapshot)) {
    fill_diagnosis(result, work.get()->snapshot);
  } else {
    Text(result.text).add("unknown: %s\n", kTurnedOff);
  }
  std::memcpy(diagnosis, &result, result.size);
  return 0;
}

const char* epochalloc_private_snapshot_directory() noexcept {
  return settings().snapshot_directory;
}

const char* epochalloc_private_explain(const epochalloc_private_reading* reading) noexcept {
  struct Work {
    Slot slot;
    char json[kLongestJsonBytes];
  };
  const Scratch<Work> work;
  if (work.get() == nullptr) return "cannot be read, as memory is exhausted";
  Snapshot& snapshot = work.get()->slot.snapshot;
  if (reading->file == nullptr) {
    if (!take_snapshot(snapshot)) return kTurnedOff;
  } else if (const char* fault =
                 text_of(read_published({reading->file, reading->file_bytes}, work.get()->slot))) {
    return fault;
  }
  Text json(work.get()->json);
  const uint64_t silent_ns =
      reading->is_running != 0
          ? epochalloc::minus_or_zero(epochalloc::unix_now_ns(), snapshot.unix_ns)
          : 0;
  write_json(json, snapshot, judge(snapshot, silent_ns));
  if (json.wanted_bytes() > kLongestJsonBytes) return text_of(Fault::kDamaged);
  // Fields that the writer did not have are zero, as is the rest of the array.
  epochalloc_stats stats;
  std::memcpy(&stats, snapshot.stats, sizeof stats);
  reading->deliver(reading->context, work.get()->json, &stats);
  return nullptr;
}
