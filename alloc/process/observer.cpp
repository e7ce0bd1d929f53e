#include "alloc/process/observer.h"

#include <sys/resource.h>
#include <unistd.h>

#include "alloc/base/block_signals.h"
#include "alloc/base/keep_errno.h"
#include "alloc/base/time_share.h"
#include "alloc/os/clocks.h"
#include "alloc/process/background.h"
#include "alloc/process/limit_warning.h"
#include "alloc/process/meter.h"
#include "alloc/process/private_api.h"
#include "alloc/process/runtime.h"
#include "alloc/process/stats.h"
#include "alloc/record/costs.h"

#pragma weak epochalloc_private_next

namespace epochalloc::process {

constinit records::Sampler sampler;
constinit records::Recorder recorder;

namespace {

using records::CallStack;
using records::labels;
using records::Occasion;

// What imports allocate is no leak, but a program may also do all its work inside one.
constexpr uint64_t kLongestImportsNs = 120 * kSecondNs;
constexpr uint64_t kCopiedForReadingBytes = 4 * kMiB;
constexpr int64_t kStartUpStrideBytes = 64 * kKiB;

// Its release publishes the layout tables that the reader was set up with.
constinit std::atomic<records::FrameReader> frame_reader{nullptr};
constinit Relaxed<Address> interpreter_code;
// 0 until the constructor has run, and not this process's in a child that bypassed fork's handlers.
constinit Relaxed<pid_t> owner_pid;

// Large messages are published as they grow, in at most a two-hundredth of the time.
constexpr uint64_t kPublicationsForMessage = 4;
constinit Lock publishing_messages;  // guards the share
constinit TimeShare messages_share(200, 5 * kSecondNs);
constinit Relaxed<bool> is_end_awaited;

constinit Relaxed<bool> is_forked;
constinit Relaxed<HookCheck> hook_check;

uint8_t lost_hooks(bool serves_malloc, const epochalloc_stats& stats) {
  const bool has_override = &epochalloc_private_next != nullptr;
  const HookCheck has_lost_objects = hook_check.get();
  return (has_override && !serves_malloc ? records::kLostMalloc : 0) |
         (has_lost_objects != nullptr && has_lost_objects(stats) ? records::kLostObjects : 0);
}

uint64_t describe_messages(records::Snapshot& snapshot) {
  const uint64_t activity = meter::activity();
  meter::describe(snapshot);
  return activity;
}

records::Subject subject() {
  return {heap,
          os,
          sampler,
          settings(),
          own_stats,
          measure_own_footprint,
          epochalloc_serves_malloc,
          lost_hooks,
          describe_messages,
          background::is_available()};
}

uint64_t epochs_ended() { return heap.threads().epochs_ended(); }

void read_interpreter_frames(const ThreadHeap& thread, const void* caller, CallStack& stack) {
  const records::FrameReader reader = frame_reader.load(std::memory_order_acquire);
  if (reader != nullptr && !background::is_in_loader(caller)) {
    reader(stack, !thread.epochs.any() && recorder.age_ns(coarse_now_ns()) < kLongestImportsNs);
  }
}

[[gnu::noinline]] void take_sample(ThreadHeap& thread, NewBlock made, uint64_t weight_bytes) {
  const KeepErrno keep;
  CallStack stack;
  read_interpreter_frames(thread, made.caller, stack);
  const Domain domain = heap.describe(made.block)->domain;
  if (stack.depth == 0 && !stack.importing) {
    add_native_frames(stack, made.caller);
  } else if (stack.depth != 0 && domain == Domain::kMalloc) {
    add_native_callees(stack, interpreter_code.get());
  }

  records::Sample sample{};
  sample.weight_bytes = weight_bytes;
  sample.born_ns = os.now_ns();
  sample.born_epoch = static_cast<uint32_t>(epochs_ended());
  sample.size = static_cast<uint32_t>(std::min<size_t>(made.size, UINT32_MAX));
  sample.domain = static_cast<uint8_t>(domain);
  sample.resized = made.resized ? 1 : 0;
  const Attribution epoch = attribute_sample(thread, !background::is_in_loader(made.caller));
  sampler.add(heap.pages().map(), made.block, sample, stack, labels.text(epoch.label), epoch.key);
}

void record(Occasion occasion) {
  const KeepErrno keep;
  if (!settings().diagnosis || getpid() != owner_pid.get()) return;
  const BlockSignals block;
  recorder.try_record(subject(), occasion);
  if (recorder.is_published()) warn_if_near_limit();
}

[[gnu::noinline]] Occasion occasion_of_work(const ThreadHeap& thread, const void* caller) {
  if (thread.epochs_ended.get() != 0) return Occasion::kWorking;
  const KeepErrno keep;
  CallStack stack;
  read_interpreter_frames(thread, caller, stack);
  return stack.importing ? Occasion::kImporting : Occasion::kWorking;
}

[[gnu::constructor]] void start_observing() {
  records::prepare_native_frames();
  owner_pid.set(getpid());
}

[[gnu::destructor]] void finish_observing() { epochalloc_private_exiting(); }

}  // namespace

void look_at_allocation(ThreadHeap& thread, NewBlock made) {
  SamplingState& state = thread.sampling;
  if (state.busy) return;
  if (owner_pid.get() == 0) [[unlikely]] {
    thread.bytes_until_sample = kStartUpStrideBytes;
    return;
  }
  if (state.random == 0) [[unlikely]] {
    if (!settings().diagnosis) {
      thread.bytes_until_sample = INT64_MAX;
      std::ranges::fill(state.bytes_left, INT64_MAX / 2);
      state.look_at_epoch = UINT64_MAX;
      return;
    }
    state.random = address_of(&thread) + coarse_now_ns();
  }
  state.busy = true;
  const uint64_t now_ns = coarse_now_ns();
  const size_t range = records::size_range_of(made.size);
  const bool enough_epochs = records::adjust_strides(thread, now_ns);
  if (const uint64_t weight_bytes = records::weigh(thread, made.size, sampler.gap_bytes(range))) {
    take_sample(thread, made, weight_bytes);
  }
  if (enough_epochs || (recorder.is_due(now_ns) && recorder.has_subject(heap))) {
    record(occasion_of_work(thread, made.caller));
  }
  if (thread.epochs_ended.get() == 0 && recorder.is_published()) {
    recorder.follow_teeth(sampler, heap.rough_live_bytes(&thread), now_ns);
  }
  if (recorder.has_new_peak(heap)) record(Occasion::kSwing);
  if (recorder.has_chores() || background::lacks_listener())
    background::request_chores(made.caller);
  state.busy = false;
}

void forget_sample(const void* block) {
  if (!sampler.contains(block)) return;
  const ThreadHeap* thread = existing_heap();
  sampler.remove(heap.pages().map(), block, thread != nullptr && thread->sampling.collecting);
}

void observe_release() {
  if (recorder.has_shrunk(heap)) record(Occasion::kSwing);
}

void observe_in_background(bool is_last) {
  // A busy program takes its own readings.
  if (is_last || recorder.has_chores() || recorder.is_due(coarse_now_ns())) {
    record(is_last ? Occasion::kFallingAsleep : Occasion::kIdle);
  }
}

void observe_while_asleep() {
  if (recorder.is_out_of_date(settings(), meter::activity())) record(Occasion::kFallingAsleep);
}

uint64_t latest_sample_ns() { return sampler.latest_ns(); }

void observe_worst_message(const records::OpenMessage& message) {
  if (sampler.has_sampled())
    sampler.keep_peak_sites(message, labels.text(static_cast<LabelId>(message.label)));
}

void observe_worst_renamed(LabelId before, LabelId after) {
  const HeapCall call(existing_heap());
  sampler.move_peak_sites(before, after);
}

void observe_large_message(const void* caller) {
  const std::unique_lock guard(publishing_messages, std::try_to_lock);
  const uint64_t start_ns = os.now_ns();
  if (!guard || !messages_share.allows(start_ns)) return;
  record(Occasion::kSwing);
  // The background thread publishes twice more for it: to write the file, and at its end.
  messages_share.charge(start_ns, kPublicationsForMessage * (os.now_ns() - start_ns));
  is_end_awaited.set(true);
  if (recorder.has_chores()) background::request_chores(caller);
}

void observe_end_of_large_message() {
  if (!is_end_awaited.exchange(false) || !recorder.is_published()) return;
  if (!background::is_available()) return record(Occasion::kSwing);
  recorder.ask_for_chores();
  background::request_chores(nullptr);
}

void observe_rename(Attribution epoch) {
  const HeapCall call(existing_heap());
  sampler.relabel(epoch.key, labels.text(epoch.label));
}

void set_frame_reader(records::FrameReader reader, Address code) {
  interpreter_code.set(code);
  frame_reader.store(reader, std::memory_order_release);
}

void set_hook_check(HookCheck has_lost_objects) { hook_check.set(has_lost_objects); }

void take_snapshot(records::Snapshot& copy) {
  const KeepErrno keep;
  copy.point_count = 1;
  if (!enabled() || !settings().diagnosis || getpid() != owner_pid.get()) {
    return records::costs.describe(copy);
  }
  const BlockSignals block;
  recorder.record_into(subject(), copy);
}

void restart_observer_in_child(bool interrupted) {
  const KeepErrno keep;
  recorder.restart_in_child(sampler, epochs_ended(), owner_pid.get(), os.now_ns());
  if (ThreadHeap* thread = existing_heap()) records::restart_epochs_in_child(*thread);
  forget_footprint_in_child();
  meter::forget_in_child(interrupted);
  new (&publishing_messages) Lock;
  is_forked.set(true);
  owner_pid.set(getpid());
}

}  // namespace epochalloc::process

void epochalloc_private_watch_collection(int begins) noexcept {
  using namespace epochalloc::process;
  // One collection runs at a time.
  static constinit epochalloc::Relaxed<uint64_t> before_bytes;
  if (!is_forked.get()) return;
  const uint64_t now_bytes = epochalloc::records::faulted_bytes(RUSAGE_THREAD);
  if (begins != 0) return before_bytes.set(now_bytes);
  const uint64_t fault_bytes = epochalloc::minus_or_zero(now_bytes, before_bytes.get());
  recorder.blame_collector(fault_bytes);
  // The child may now sleep, and allocate nothing that would bring a reading about.
  if (fault_bytes >= kCopiedForReadingBytes) record(Occasion::kAsked);
}

void epochalloc_private_focus(uint64_t gap_bytes) noexcept {
  using namespace epochalloc::process;
  sampler.focus(gap_bytes, gap_bytes != 0 ? os.now_ns() : 0);
  if (epochalloc::ThreadHeap* thread = existing_heap()) {
    epochalloc::records::look_at_next_allocation(*thread);
    thread->sampling.bytes_left[1] = 0;
    thread->sampling.mean_gap_bytes[1] = 0;
  }
}

void epochalloc_private_exiting() noexcept {
  using namespace epochalloc::process;
  const epochalloc::Settings* read = settings_if_read();
  if (read != nullptr && getpid() == owner_pid.get()) recorder.finish(*read, os);
}
