// Any environment, laid out as in /proc/PID/environ.
#include <algorithm>
#include <cstring>
#include <sstream>
#include <string>
#include <tuple>

#include "alloc/base/settings.h"
#include "tests/fuzz/input.h"

namespace epochalloc::test {
namespace {

auto values_of(const Settings& settings) {
  return std::tuple(settings.retain_bytes, settings.idle_ns, settings.limit_bytes,
                    settings.huge_pages, settings.disable, settings.check, settings.diagnosis,
                    std::string(settings.snapshot_directory));
}

void count_fault(TextParts fault, void* count) {
  ++*static_cast<size_t*>(count);
  char line[400];
  const std::string_view text(line, format_line(fault, line, sizeof line));
  require(
      text.ends_with('\n') &&
          std::ranges::count_if(text, [](unsigned char c) { return c < ' ' || c == 0x7f; }) == 1,
      "a warning is one line, with no other control character");
}

void check_entry(const std::string& entry) {
  const char* const environment[] = {entry.c_str(), nullptr};
  size_t faults = 0;
  const Settings settings = read_settings(environment, count_fault, &faults);
  const char* directory = settings.snapshot_directory;
  require(std::memchr(directory, '\0', sizeof settings.snapshot_directory) != nullptr &&
              (*directory == '\0' || *directory == '/'),
          "the snapshot directory is absent, or terminated and absolute");
  const bool ours = entry.starts_with("EPOCHALLOC_");
  require(faults <= (ours ? 1 : 0), "only our own names get a warning, and one at most");
  require((ours && faults == 0) || values_of(settings) == values_of({}),
          "a foreign or faulty entry changes nothing");
}

}  // namespace
}  // namespace epochalloc::test

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  std::istringstream lines(std::string(data, data + size));
  for (std::string entry; std::getline(lines, entry, '\0');) epochalloc::test::check_entry(entry);
  return 0;
}
