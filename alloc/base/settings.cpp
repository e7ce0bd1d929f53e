#include "alloc/base/settings.h"

#include <algorithm>

#include "alloc/base/values.h"

namespace epochalloc {
namespace {

constexpr std::string_view kPrefix = "EPOCHALLOC_";
constexpr std::string_view kSwitchHint = "1 or 0";
// Enough to recognise a name or value, and short enough to leave room for the advice after it.
constexpr size_t kQuotedBytes = 100;

struct Option {
  std::string_view name;
  std::string_view hint;
  bool (*apply)(Settings& settings, std::string_view value);  // false: the value is wrong
};

template <class Field, class Value>
bool assign(Field& field, std::optional<Value> value) {
  if (value) field = *value;
  return value.has_value();
}

template <bool Settings::*Field>
bool set_switch(Settings& settings, std::string_view value) {
  return assign(settings.*Field, parse_switch(value));
}

constexpr Option kOptions[] = {
    {"EPOCHALLOC_RETAIN", "auto, 0 or a size such as 64M",
     [](Settings& settings, std::string_view value) {
       return equals_ignoring_case(value, "auto") ||
              assign(settings.retain_bytes, parse_bytes(value));
     }},
    {"EPOCHALLOC_IDLE", "a time such as 1s or 500ms, or off",
     [](Settings& settings, std::string_view value) {
       if (!equals_ignoring_case(value, "off")) {
         return assign(settings.idle_ns, parse_nanoseconds(value));
       }
       settings.idle_ns.reset();
       return true;
     }},
    {"EPOCHALLOC_LIMIT", "auto, off or a size such as 4G",
     [](Settings& settings, std::string_view value) {
       return equals_ignoring_case(value, "auto") ||
              assign(settings.limit_bytes,
                     parse_bytes(equals_ignoring_case(value, "off") ? "0" : value));
     }},
    {"EPOCHALLOC_MESSAGE_LIMIT", "auto, off or a size such as 500M",
     [](Settings& settings, std::string_view value) {
       return assign(settings.message_limit_bytes, parse_limit(value));
     }},
    {"EPOCHALLOC_RECYCLE", "off or a size such as 1G",
     [](Settings& settings, std::string_view value) {
       return parse_limit(value) != kAutoLimit &&
              assign(settings.recycle_bytes, parse_limit(value));
     }},
    {"EPOCHALLOC_HUGE_PAGES", kSwitchHint, set_switch<&Settings::huge_pages>},
    // Only checked here: the Python package acts on it.
    {"EPOCHALLOC_INTEGRATIONS", "auto, 1 or 0",
     [](Settings& /*settings*/, std::string_view value) {
       return equals_ignoring_case(value, "auto") || parse_switch(value).has_value();
     }},
    {"EPOCHALLOC_PACER", kSwitchHint, set_switch<&Settings::pacer>},
    {"EPOCHALLOC_DIAGNOSIS", kSwitchHint, set_switch<&Settings::diagnosis>},
    {"EPOCHALLOC_HOLDERS", "ask, auto or off",
     [](Settings& settings, std::string_view value) {
       const bool is_auto = equals_ignoring_case(value, "auto");
       const std::optional<bool> by_itself = is_auto ? true : parse_switch(value);
       if (by_itself) settings.holders = *by_itself ? HoldersMode::kAuto : HoldersMode::kOff;
       return by_itself || equals_ignoring_case(value, "ask");
     }},
    {"EPOCHALLOC_HOLDERS_PAUSE", "a time such as 5s or 500ms",
     [](Settings& settings, std::string_view value) {
       return assign(settings.holders_pause_ns, parse_nanoseconds(value));
     }},
    {"EPOCHALLOC_SNAPSHOT_DIR", "off, or an absolute path of under 256 bytes",
     [](Settings& settings, std::string_view value) {
       settings.keeps_snapshot_file = parse_switch(value) != false;
       if (!settings.keeps_snapshot_file) return true;
       if (value[0] != '/' || value.size() >= sizeof settings.snapshot_directory) return false;
       *std::ranges::copy(value, settings.snapshot_directory).out = '\0';
       return true;
     }},
    {"EPOCHALLOC_CHECK", kSwitchHint, set_switch<&Settings::check>},
    {"EPOCHALLOC_DISABLE", kSwitchHint, set_switch<&Settings::disable>},
};

std::string_view head(std::string_view text, size_t length) {
  return {text.data(), std::min(text.size(), length)};
}

// Kubernetes describes a service named epochalloc-metrics in variables that have our prefix.
bool is_from_kubernetes(std::string_view name, std::string_view value) {
  const auto has = [&](std::string_view part) { return name.find(part) != std::string_view::npos; };
  return name.ends_with("_SERVICE_HOST") || has("_SERVICE_PORT") ||
         (has("_PORT_") && (has("_TCP") || has("_UDP") || has("_SCTP"))) ||
         (name.ends_with("_PORT") && value.find("://") != std::string_view::npos);
}

}  // namespace

std::optional<uint64_t> parse_limit(std::string_view text) {
  if (equals_ignoring_case(trimmed(text), "auto")) return kAutoLimit;
  return parse_switch(text) == false ? 0 : parse_bytes(text);
}

Settings read_settings(const char* const* environment, FaultHandler on_fault, void* context) {
  Settings settings;
  for (; environment != nullptr && *environment != nullptr; ++environment) {
    std::string_view entry = *environment;
    if (!entry.starts_with(kPrefix)) continue;
    const std::string_view name = head(entry, entry.find('='));
    entry.remove_prefix(std::min(entry.size(), name.size() + 1));
    const std::string_view value = trimmed(entry);

    const Option* option = std::ranges::find(kOptions, trimmed(name), &Option::name);
    if (option == std::end(kOptions)) {
      if (is_from_kubernetes(name, value)) continue;
      on_fault({head(name, kQuotedBytes), " is not a setting"}, context);
    } else if (!value.empty() && !option->apply(settings, value)) {
      on_fault({option->name, "=\"", head(value, kQuotedBytes), "\" is not ", option->hint},
               context);
    }
  }
  return settings;
}

}  // namespace epochalloc
