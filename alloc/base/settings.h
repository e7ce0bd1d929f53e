// The EPOCHALLOC_ variables of the environment.
#pragma once

#include <cstdint>
#include <optional>

#include "alloc/base/layout.h"
#include "alloc/base/report.h"

namespace epochalloc {

enum class HoldersMode : uint8_t { kAsk, kAuto, kOff };

inline constexpr uint64_t kDefaultIdleNs = 250 * kMillisecondNs;

inline constexpr uint64_t kAutoLimit = UINT64_MAX - 1;
// A size, kAutoLimit for "auto", or 0 for "off".
std::optional<uint64_t> parse_limit(std::string_view text);

struct Settings {
  std::optional<uint64_t> retain_bytes;              // a fixed budget; none: the release rule
  std::optional<uint64_t> idle_ns = kDefaultIdleNs;  // none: no background thread
  std::optional<uint64_t> limit_bytes;               // none: the cgroup's; 0: there is no limit
  uint64_t message_limit_bytes = 0;                  // 0: none; or kAutoLimit
  uint64_t recycle_bytes = 0;                        // 0: never
  uint64_t holders_pause_ns = 5 * kSecondNs;
  HoldersMode holders = HoldersMode::kAsk;
  bool huge_pages = true;
  bool disable = false;
  bool check = false;
  bool diagnosis = true;
  bool pacer = true;
  bool keeps_snapshot_file = true;
  char snapshot_directory[256] = {};  // terminated; empty: the default one
};

// Hears of each wrong value or unknown name.
using FaultHandler = void (*)(TextParts fault, void* context);

// `environment` is null-terminated, like environ. A faulty setting keeps its default.
Settings read_settings(const char* const* environment, FaultHandler on_fault, void* context);

}  // namespace epochalloc
