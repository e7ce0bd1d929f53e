#include "alloc/os/huge_page_mode.h"

#include <optional>

#include "alloc/base/fixed_text.h"
#include "alloc/os/files.h"

namespace epochalloc {
namespace {

// `general` if the switch says "inherit", and none if there is no such switch.
std::optional<HugePageMode> read_switch(std::string_view folder, std::string_view size,
                                        HugePageMode general = HugePageMode::kNever) {
  char buffer[64];
  const std::string_view text = read_file(FixedText<256>(folder, size, "/enabled").c_str(), buffer);
  const auto has = [&](std::string_view word) { return text.find(word) != std::string_view::npos; };
  if (has("[always]")) return HugePageMode::kAlways;
  if (has("[madvise]")) return HugePageMode::kOnAdvice;
  if (has("[never]")) return HugePageMode::kNever;
  if (has("[inherit]")) return general;
  return std::nullopt;
}

}  // namespace

HugePageMode read_huge_page_mode(std::string_view folder) {
  const HugePageMode general = read_switch(folder, "").value_or(HugePageMode::kNever);
  const HugePageMode largest = read_switch(folder, "/hugepages-2048kB", general).value_or(general);
  if (largest != HugePageMode::kNever) return largest;
  for (const std::string_view size :
       {"/hugepages-1024kB", "/hugepages-512kB", "/hugepages-256kB", "/hugepages-128kB",
        "/hugepages-64kB", "/hugepages-32kB", "/hugepages-16kB"}) {
    if (read_switch(folder, size, general).value_or(HugePageMode::kNever) != HugePageMode::kNever) {
      return HugePageMode::kOnAdvice;
    }
  }
  return HugePageMode::kNever;
}

}  // namespace epochalloc
