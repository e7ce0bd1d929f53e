#include "alloc/process/limit_warning.h"

#include <unistd.h>

#include "alloc/base/fixed_text.h"
#include "alloc/process/host.h"
#include "alloc/process/meter.h"
#include "alloc/process/observer.h"
#include "alloc/record/labels.h"

namespace epochalloc::process {
namespace {

// A smaller process is not what has filled its container, and a smaller message not what fills it.
constexpr int64_t kLeastBytes = 16 * kMiB;
constexpr uint64_t kShortestGapNs = 10 * kSecondNs;

constinit Relaxed<pid_t> warned_pid;  // 0 once there is room again
constinit Relaxed<uint64_t> next_warning_ns;

}  // namespace

void warn_if_near_limit() {
  const int64_t live_bytes = heap.rough_live_bytes(existing_heap());
  const int64_t room_bytes = live_bytes >= kLeastBytes ? host::room_bytes() : INT64_MAX;
  const auto limit_bytes = static_cast<int64_t>(host::limit_bytes());
  if (room_bytes > limit_bytes / 5) warned_pid.set(0);
  const uint64_t now_ns = os.now_ns();
  if (room_bytes > limit_bytes / 10 || now_ns < next_warning_ns.get() ||
      warned_pid.exchange(getpid()) == getpid()) {
    return;
  }
  next_warning_ns.set(now_ns + kShortestGapNs);

  FixedText<600> line("process ", getpid(), " is near its memory limit of ",
                      Mebibytes{static_cast<uint64_t>(limit_bytes)}, ", with ",
                      Mebibytes{static_cast<uint64_t>(live_bytes)}, " live");
  records::OpenMessage message = meter::largest_open();
  if (message.growth_bytes >= std::max(kLeastBytes, live_bytes / 4)) {
    line.add("; message \"", records::labels.text(static_cast<LabelId>(message.label)),
             "\" has grown by ", Mebibytes{static_cast<uint64_t>(message.growth_bytes)});
  } else {
    // As in a diagnosis, the first quarter of the process's life is taken for warming up.
    message = {0, now_ns - recorder.age_ns(now_ns) / 4 * 3, 0, 0};
  }
  line.add(
      sampler.describe_heaviest(message, records::labels.text(static_cast<LabelId>(message.label)))
          .c_str());
  warn({line.c_str()});
}

}  // namespace epochalloc::process
