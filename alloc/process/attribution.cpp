#include "alloc/process/attribution.h"

#include "alloc/process/observer.h"
#include "alloc/process/runtime.h"

namespace epochalloc::process {
namespace {

// Its release publishes the layout that the reader was set up with.
constinit std::atomic<MarkReader> mark_reader{nullptr};
constinit Relaxed<MarkReader> context_reader;
// A later mark has no samples, which spares most renamings a search.
constinit Relaxed<uint64_t> last_sampled_mark;

// Marks are numbered across the process, and have no thread.
Attribution attribution(const ThreadHeap* thread, uint64_t serial, uint64_t entry) {
  const uint64_t hash = (address_of(thread) + serial * kGiB) * 0x9e3779b97f4a7c15;
  return {static_cast<LabelId>(entry), static_cast<uint32_t>(hash >> 32)};
}

// An epoch that native code has begun since the task's own comes first.
uint64_t deciding_mark(const ThreadHeap* thread) {
  const uint64_t newest = thread != nullptr ? thread->epochs.newest_labelled() : 0;
  if (newest != 0 && (newest & OpenEpochs::kHasMark) == 0) return 0;
  return read_mark();
}

}  // namespace

void set_mark_reader(MarkReader reader, MarkReader of_context) {
  if (of_context != nullptr) context_reader.set(of_context);
  mark_reader.store(reader, std::memory_order_release);
}

uint64_t read_context() {
  return mark_reader.load(std::memory_order_acquire) != nullptr ? context_reader.get()() : 0;
}

uint64_t read_mark() {
  const MarkReader reader = mark_reader.load(std::memory_order_acquire);
  return reader != nullptr ? reader() : 0;
}

Attribution attribute_sample(ThreadHeap& thread, bool may_read_marks) {
  if (const uint64_t mark = may_read_marks ? deciding_mark(&thread) : 0) {
    last_sampled_mark.raise_to(serial_of_mark(mark));
    return attribution(nullptr, serial_of_mark(mark), mark);
  }
  const uint64_t entry = thread.epochs.of_thread();
  const uint64_t serial = OpenEpochs::serial_of(entry);
  thread.sampling.last_sampled_epoch = std::max(thread.sampling.last_sampled_epoch, serial);
  return attribution(&thread, serial, entry);
}

LabelId open_label(const ThreadHeap* thread) {
  const uint64_t mark = deciding_mark(thread);
  return static_cast<LabelId>(mark != 0 || thread == nullptr ? mark : thread->epochs.of_thread());
}

void relabel_samples(OpenEpochs::Handle epoch) {
  const ThreadHeap* thread = existing_heap();
  const uint64_t serial = OpenEpochs::serial_of(epoch.entry);
  if (thread == nullptr || thread->sampling.last_sampled_epoch < serial) return;
  observe_rename(attribution(thread, serial, epoch.entry));
}

void relabel_samples(uint64_t mark) {
  if (last_sampled_mark.get() < serial_of_mark(mark)) return;
  observe_rename(attribution(nullptr, serial_of_mark(mark), mark));
}

}  // namespace epochalloc::process
