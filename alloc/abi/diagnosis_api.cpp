// The C interface to diagnosis. Unlike the recording, it runs outside malloc and may take locks.
#include <cerrno>
#include <csignal>

#include "alloc/os/files.h"
#include "alloc/process/library.h"
#include "alloc/process/observer.h"
#include "alloc/process/private_api.h"
#include "alloc/process/scratch.h"

using namespace epochalloc::process;
using namespace epochalloc::records;

int epochalloc_diagnose(epochalloc_diagnosis* diagnosis) noexcept {
  if (diagnosis == nullptr || diagnosis->size < sizeof diagnosis->size) return EINVAL;
  struct Work {
    Snapshot snapshot;
    epochalloc_diagnosis result;
  };
  const Scratch<Work> work;
  if (work.get() == nullptr) return ENOMEM;
  auto& [snapshot, result] = *work.get();
  take_snapshot(snapshot);
  const auto fill = EPOCHALLOC_FROM_LIBRARY(epochalloc_diagnosis_fill);
  if (fill != nullptr && !fill(snapshot, result)) return ENOMEM;
  result.size = std::min<uint64_t>(diagnosis->size, sizeof result);
  std::memcpy(diagnosis, &result, result.size);
  return 0;
}

size_t epochalloc_get_costs(epochalloc_cost* costs, size_t capacity) noexcept {
  const Scratch<Snapshot> snapshot;
  const auto fill = EPOCHALLOC_FROM_LIBRARY(epochalloc_diagnosis_fill_costs);
  if (snapshot.get() == nullptr || fill == nullptr) return 0;
  take_snapshot(*snapshot.get());
  return fill(*snapshot.get(), {costs, costs != nullptr ? capacity : 0});
}

void epochalloc_private_take_snapshot(void* slot) noexcept {
  take_snapshot(static_cast<Slot*>(slot)->snapshot);
  static_cast<Slot*>(slot)->seal(0);
}

epochalloc_private_settings epochalloc_private_read_settings() noexcept {
  return {settings().snapshot_directory, settings().message_limit_bytes, settings().recycle_bytes};
}

epochalloc_private_path epochalloc_private_left_by_sigterm(int pid) noexcept {
  epochalloc_private_path path{};
  const epochalloc::FixedText<40> stat("/proc/", pid, "/stat");
  for (const int field : epochalloc::kStatSignalMasks) {
    if ((epochalloc::read_field(stat.c_str(), field) >> (SIGTERM - 1) & 1) != 0) return path;
  }
  static_assert(sizeof(Path) <= sizeof path.text);
  std::ranges::copy(std::string_view(snapshot_path(settings(), pid).c_str()), path.text);
  return path;
}
