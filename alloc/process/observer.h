// Ties sampling/ and record/ to the process's heap: what the slow paths, the background thread and
// fork call.
#pragma once

#include <epochalloc/epochalloc.h>

#include "alloc/process/attribution.h"
#include "alloc/record/recorder.h"
#include "alloc/sampling/countdown.h"

#pragma GCC visibility push(hidden)
namespace epochalloc::process {

extern constinit records::Sampler sampler;
extern constinit records::Recorder recorder;

struct NewBlock {
  void* block;
  size_t size;
  const void* caller;
  bool resized = false;
};

void look_at_allocation(ThreadHeap& thread, NewBlock made);

// After each allocation on the slow path, from outside the thread.
inline void observe_allocation(ThreadHeap& thread, NewBlock made) {
  if (records::count_allocation(thread, made.size)) [[unlikely]] {
    look_at_allocation(thread, made);
  }
}

// Before a block on a sampled page is freed or resized. Takes no lock unless it is a sample.
void forget_sample(const void* block);
// After a run of pages is freed.
void observe_release();
void observe_in_background(bool is_last);
// For the background thread, while it only listens.
void observe_while_asleep();
// A message has become its label's worst, or has been renamed after it did.
void observe_worst_message(const records::OpenMessage& message);
void observe_worst_renamed(LabelId before, LabelId after);
// A message has grown enough that it may kill the worker, and afterwards has ended after all.
void observe_large_message(const void* caller);
void observe_end_of_large_message();
// Samples that are taken from now on are later than this.
uint64_t latest_sample_ns();
// After an open epoch has taken a new label, so that its samples take it too.
void observe_rename(Attribution epoch);

// `code` is any address in the interpreter's module, at which native frames end.
void set_frame_reader(records::FrameReader reader, Address code);
// For a preloaded interpreter: whether its objects go round the heap. It may be called in malloc.
using HookCheck = bool (*)(const epochalloc_stats& stats);
void set_hook_check(HookCheck has_lost_objects);
// Takes a reading first. If diagnosis is turned off, `copy` gets the costs and no PID,
// provided that it was all zeros.
void take_snapshot(records::Snapshot& copy);

// `interrupted` says that the fork came from a signal handler, in the middle of a call of ours.
void restart_observer_in_child(bool interrupted);

}  // namespace epochalloc::process
#pragma GCC visibility pop
