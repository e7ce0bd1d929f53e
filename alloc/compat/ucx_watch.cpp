#include "alloc/compat/ucx_watch.h"

#include <sys/mman.h>

#include <cstdlib>
#include <utility>

#include "alloc/base/report.h"
#include "alloc/base/values.h"
#include "alloc/os/files.h"
#include "alloc/os/lines.h"

namespace epochalloc {
namespace {

// Checks are this many release calls apart, so a program that rarely releases never reads its maps.
constexpr uint64_t kCallsBetweenLooks = 16;

// A hash of madvise's address and first instructions. UCX hooks madvise by patching its code or by
// redirecting the GOT slots that point to it, and either changes the hash.
uint64_t mark_of_madvise() {
  const auto* code = reinterpret_cast<const volatile unsigned char*>(&madvise);
  auto mark = reinterpret_cast<uint64_t>(code);
  for (size_t index = 0; index < 16; ++index) mark = mark * 257 + code[index];
  return mark;
}

// Reads the current environment, because programs often set these just before they load UCX.
std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool hooks_are_off() {
  const std::string_view events = variable("UCX_MEM_EVENTS");
  return equals_ignoring_case(variable("UCX_MEM_MMAP_HOOK_MODE"), "none") ||
         equals_ignoring_case(events, "n") || !parse_switch(events).value_or(true);
}

// The environment variable overrides the bound that NIXL sets.
bool queue_has_bound(bool by_nixl) {
  const std::string_view bound = variable("UCX_RCACHE_MAX_UNRELEASED");
  return bound.empty() ? by_nixl : parse_bytes(bound).has_value();
}

// Only some NIXL releases set the bound. Their UCX plugin contains the option's name as a string.
bool maps_nixl_with_bound(std::string_view line) {
  char path[1024] = {};
  char buffer[4096];
  if (!line.ends_with("/libplugin_UCX.so")) return false;
  line.remove_prefix(line.find('/'));
  line.copy(path, sizeof path - 1);
  return file_contains(path, "RCACHE_MAX_UNRELEASED", buffer);
}

}  // namespace

bool maps_ucx_hooks(std::string_view line) {
  line.remove_prefix(line.rfind('/') + 1);
  return line.starts_with("libucm.so") || line.starts_with("libucm-");
}

bool UcxWatch::is_due(uint64_t calls) const {
  return calls >= calls_seen_.get() + kCallsBetweenLooks;
}

bool UcxWatch::look(uint64_t calls, uint64_t now_ns, bool may_scan) {
  if (const uint64_t mark = mark_of_madvise(); !is_unbounded() && mark != examined_mark_) {
    if (!may_scan) return false;
    examined_mark_ = mark;
    first_call_ = calls;
    first_ns_ = now_ns;
    unbounded_.set(queue_grows(mark));
  }
  calls_seen_.set(calls);
  if (is_unbounded()) floor_bytes_ = never_released_bytes(calls - first_call_, now_ns - first_ns_);
  return true;
}

bool UcxWatch::queue_grows(uint64_t madvise_mark) {
  bool nixl_has_bound = false;
  with_files([&] {
    Lines maps("/proc/self/maps", line_);
    while (const auto line = maps.next()) {
      loaded_ = loaded_ || maps_ucx_hooks(*line);
      nixl_has_bound = nixl_has_bound || maps_nixl_with_bound(*line);
    }
  });
  if (!loaded_ || hooks_are_off()) return false;
  // A UCX thread enforces the bound, so a forked child that inherited the hooks has no bound.
  if (queue_has_bound(nixl_has_bound)) return madvise_mark == inherited_mark_;
  warn(
      {"UCX is loaded, and keeps a record of each release of memory without bound, so epochalloc "
       "will release less. The cure is to set UCX_RCACHE_MAX_UNRELEASED=1024 before the process "
       "starts."});
  return true;
}

void UcxWatch::after_fork_in_child() {
  inherited_mark_ = mark_of_madvise();
  if (loaded_) examined_mark_ = 0;
}

}  // namespace epochalloc
