// Measures how far each message raises live memory. No block has an owner: each thread counts its
// own live bytes, and whenever that count has moved by a step, the change goes to the message that
// is running. A message that has the process to itself gets the whole process's change instead.
#pragma once

#include "alloc/format/snapshot.h"
#include "alloc/process/runtime.h"
#include "alloc/record/message_table.h"

#pragma GCC visibility push(hidden)
namespace epochalloc::process::meter {

using records::Message;

inline constexpr int64_t kStepBytes = 64 * kKiB;

extern constinit records::MessageTable messages;

void look(ThreadHeap& thread, int64_t change_bytes, const void* caller);

// After a call on a slow path has changed the thread's live bytes by `change_bytes`.
inline void count(ThreadHeap& thread, int64_t change_bytes, const void* caller) {
  const int64_t pending_bytes = thread.total_live_bytes() - thread.metering.metered_bytes;
  // Only an allocation follows the peak and checks the limit, so a free leaves growth to the next.
  const bool has_grown = pending_bytes >= kStepBytes && change_bytes > 0;
  if (has_grown || pending_bytes <= -kStepBytes || thread.metering.is_overdue) {
    look(thread, change_bytes, caller);
  }
}

// `limit_bytes` is as epochalloc_epoch_begin_limited takes it.
OpenEpochs::Handle begin(ThreadHeap& thread, LabelId label, uint64_t flags, uint64_t limit_bytes);
void end(ThreadHeap* thread, OpenEpochs::Handle epoch);
void rename(OpenEpochs::Handle epoch);
// Several pieces of work go on in one epoch, so none of them may be failed for its growth.
void share(OpenEpochs::Handle epoch);

// The innermost message that the calling thread is known to work for, or null.
Message* running(const ThreadHeap& thread, const void* caller);
bool is_approximate(const Message& message);
// How far it has grown, counting no other thread's or task's allocations.
int64_t sure_growth(const Message& message);
// Its peak, brought up to date from a thread that works for it.
int64_t peak_so_far(ThreadHeap& thread, Message& message);

// Fills in the snapshot's open messages, the largest first.
void describe(records::Snapshot& snapshot);
records::OpenMessage largest_open();
// It changes whenever a message begins or ends.
uint64_t activity();
void forget_in_child(bool interrupted);

}  // namespace epochalloc::process::meter
#pragma GCC visibility pop
