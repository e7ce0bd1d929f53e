// A published snapshot with any bytes changed, through the parser, the verdict and its wording.
// Random bytes would never pass the checksum, so the input is a list of edits to a sound file.
#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "alloc/diagnosis/reading.h"
#include "alloc/format/library.h"
#include "tests/fuzz/input.h"

namespace epochalloc::test {
namespace {

using namespace records;

// A history in which one of the four figures climbs, or none does.
void fill_history(Snapshot& snapshot, Input& input) {
  constexpr int64_t Point::*kFigures[] = {&Point::low_live_bytes, &Point::low_cached_bytes,
                                          &Point::low_fragmented_bytes, &Point::low_outside_bytes};
  int64_t Point::*climbing = kFigures[input.choose(std::size(kFigures))];
  const size_t step_bytes = input.choose(4) * kMiB;
  snapshot.point_count = 1 + input.choose(kMostPoints);
  for (size_t index = 0; index < snapshot.point_count; ++index) {
    Point& point = snapshot.points[index];
    point.time_ns = point.work_ns = (index + 1) * kSecondNs;
    point.epochs = snapshot.epochs_ended = 100 * index;
    point.*climbing = static_cast<int64_t>(index * step_bytes);
    point.live_bytes = point.kernel_bytes = point.low_live_bytes;
  }
}

void fill_samples(Snapshot& snapshot, Input& input) {
  std::ranges::copy("worker.py", snapshot.texts + kTextCellBytes);
  snapshot.mapping_count = input.choose(3);
  snapshot.sample_count = input.choose(64);
  for (uint32_t index = 0; index < snapshot.sample_count; ++index) {
    const auto stack = static_cast<StackId>(index % 8);
    snapshot.stacks[stack].depth = stack >= kFirstRealStack ? 2 : 0;
    snapshot.stacks[stack].frames[0] = {1, 1, stack};
    snapshot.samples[index] = {kMiB, index * kSecondNs, 100 * index, 64, stack, 1, 0, 0, 0, 0};
  }
}

// Most of a snapshot is unused, so edits go to the parts that are read.
std::span<std::byte> choose_part(Snapshot& snapshot, Input& input) {
  const std::span<std::byte> parts[] = {
      std::as_writable_bytes(std::span(&snapshot, 1)).first(offsetof(Snapshot, points)),
      std::as_writable_bytes(std::span(snapshot.points)),
      std::as_writable_bytes(std::span(snapshot.mappings).first(3)),
      std::as_writable_bytes(std::span(snapshot.samples).first(64)),
      std::as_writable_bytes(std::span(snapshot.stacks).first(8)),
      std::as_writable_bytes(std::span(snapshot.texts).first(4 * kTextCellBytes)),
      std::as_writable_bytes(std::span(&snapshot, 1)).subspan(offsetof(Snapshot, walk_count), 80),
      std::as_writable_bytes(std::span(&snapshot, 1))};
  return parts[input.choose(std::size(parts))];
}

void overwrite(std::span<std::byte> part, Input& input) {
  part = part.subspan(input.choose(part.size()));
  std::fill_n(part.begin(), std::min(part.size(), 1 + input.choose(16)),
              static_cast<std::byte>(input.choose(256)));
}

// As a family of two, the second of which has looked for holders.
void explain(const std::vector<char>& file, uint64_t unix_ns) {
  const epochalloc_diagnosis_input one{file.data(), file.size(), 1, unix_ns, kMiB, "", false};
  epochalloc_diagnosis_input inputs[] = {one, one};
  inputs[1].with_holders = true;
  const auto check_json = [](const char* json) {
    const std::string_view text = json;
    require(text.starts_with('{') && text.ends_with('}'), "the JSON is whole");
    require(std::ranges::none_of(text, [](unsigned char c) { return c < ' '; }),
            "control characters are escaped");
  };
  for (const size_t count : {1, 2})
    epochalloc_diagnosis_answer("verdict", inputs, count, 0, check_json);
}

void check(Input input) {
  std::vector<Slot> slots(2);
  fill_history(slots[0].snapshot, input);
  fill_samples(slots[0].snapshot, input);
  const uint64_t silent_ns = input.choose(2) * 100 * kSecondNs;
  const size_t file_bytes = input.choose(8) == 1 ? input.choose(kPublishedBytes) : kPublishedBytes;
  const size_t torn_slot = input.choose(8);
  slots[1] = slots[0];
  slots[0].seal(1);
  while (!input.empty() && input.choose(64) != 1) {
    overwrite(choose_part(slots[1].snapshot, input), input);
  }
  slots[1].seal(2);
  if (torn_slot < slots.size()) {
    const auto bytes = std::as_writable_bytes(std::span(&slots[torn_slot], 1));
    overwrite(input.choose(2) == 1 ? bytes.first(offsetof(Slot, snapshot)) : bytes, input);
  }

  // A copy of just that size, so that reading past its end is seen.
  const auto* start = reinterpret_cast<const char*>(slots.data());
  const std::vector<char> file(start, start + file_bytes);
  const auto read = std::make_unique<Slot>();
  if (read_published(file, *read) != Fault::kNone) {
    return require(torn_slot == 0 || file_bytes < sizeof(Slot), "a sound first slot is found");
  }
  explain(file, silent_ns);
}

}  // namespace
}  // namespace epochalloc::test

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  epochalloc::test::check({data, size});
  return 0;
}
