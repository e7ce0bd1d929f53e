// The C interface to diagnosis. Unlike the recording, it runs outside malloc and may take locks.
#include <cerrno>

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
  if (fill == nullptr) {
    epochalloc::warn({"cannot load " EPOCHALLOC_DIAGNOSIS_FILE " from beside libepochalloc"});
  } else if (!fill(snapshot, result)) {
    return ENOMEM;
  }
  result.size = std::min<uint64_t>(diagnosis->size, sizeof result);
  std::memcpy(diagnosis, &result, result.size);
  return 0;
}

void epochalloc_private_take_snapshot(void* slot) noexcept {
  take_snapshot(static_cast<Slot*>(slot)->snapshot);
  static_cast<Slot*>(slot)->seal(0);
}

const char* epochalloc_private_snapshot_directory() noexcept {
  return settings().snapshot_directory;
}
