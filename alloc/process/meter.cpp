#include "alloc/process/meter.h"

#include "alloc/process/attribution.h"
#include "alloc/process/background.h"
#include "alloc/process/message_limit.h"
#include "alloc/process/observer.h"
#include "alloc/record/costs.h"

namespace epochalloc::process::meter {

constinit records::MessageTable messages;

namespace {

using records::costs;
using records::Ref;

// Samples are too sparse to show where a smaller peak came from.
constexpr int64_t kLeastCapturedBytes = kMiB;
// A message this large could be the one that kills the worker.
constexpr int64_t kLeastPublishedBytes = 16 * kMiB;

// The sum of the changes that threads have metered, and the part that went to no open message.
constinit Relaxed<int64_t> metered_bytes;
constinit Relaxed<int64_t> unowned_bytes;
// It counts the times that messages were found open side by side, rather than nested.
constinit Relaxed<uint64_t> overlaps;
constinit Relaxed<Ref> innermost;

int64_t exact_live_bytes() {
  int64_t bytes = 0;
  heap.threads().for_each([&](const ThreadHeap& thread) {
    for (const int64_t& domain : thread.live_bytes) bytes += peek(domain);
  });
  return bytes;
}

int64_t growth_of(const Message& message) {
  return is_approximate(message) ? std::min(message.own_bytes.get(), metered_bytes.get())
                                 : exact_live_bytes() - message.first_live_bytes.get();
}

Message* message_of(OpenEpochs::Handle epoch) {
  Message* message = messages.at(OpenEpochs::message_of(epoch.entry));
  const bool is_same =
      message != nullptr && message->serial.get() == OpenEpochs::serial_of(epoch.entry);
  return is_same ? message : nullptr;
}

Ref ref_of(const Message* message) { return message != nullptr ? message->ref.get() : 0; }

void credit(Message* message, int64_t bytes) {
  if (message == nullptr) unowned_bytes.add_shared(bytes);
  messages.for_each_enclosing(message, [&](Message& each) {
    const int64_t own_bytes = each.own_bytes.add_shared(bytes);
    // What a message has freed beyond its own allocations may have been another message's.
    const int64_t excess_bytes =
        std::min<int64_t>(own_bytes, 0) - std::min<int64_t>(own_bytes - bytes, 0);
    if (excess_bytes != 0 && each.parent.get() == 0 && messages.open_count() > 1)
      unowned_bytes.add_shared(excess_bytes);
  });
}

int64_t take_pending(ThreadHeap& thread) {
  const int64_t bytes = thread.total_live_bytes() - thread.metering.metered_bytes;
  thread.metering.metered_bytes += bytes;
  metered_bytes.add_shared(bytes);
  return bytes;
}

void settle(ThreadHeap& thread) {
  credit(messages.find(thread.metering.message), take_pending(thread));
}

void note_overlap(Message& message, uint32_t open_count) {
  if (messages.for_each_enclosing(&message, [](Message& /*each*/) {}) != open_count)
    overlaps.add_shared(1);
}

// Going through all threads is slow, so their metered sum first has to show that it is worth it.
void raise_peak(Message& message) {
  const int64_t rough_bytes = metered_bytes.get() - message.first_live_bytes.get();
  if (!is_approximate(message) && rough_bytes + kStepBytes <= message.peak_bytes.get()) return;
  message.peak_bytes.raise_to(growth_of(message));
}

void follow_peak(Message& message, const void* caller) {
  raise_peak(message);
  const int64_t bytes = message.peak_bytes.get();
  if (bytes >= std::max(kLeastCapturedBytes, message.captured_bytes.get() / 8 * 9) &&
      costs.beat_record(message.label.get(), bytes)) {
    message.captured_bytes.set(bytes);
    observe_worst_message(
        {bytes, message.since_ns.get(), message.label.get(), is_approximate(message)});
  }
  if (bytes >= std::max(kLeastPublishedBytes, message.published_bytes.get() / 4 * 5)) {
    message.published_bytes.set(bytes);
    observe_large_message(caller);
  }
}

}  // namespace

bool is_approximate(const Message& message) {
  return overlaps.get() != message.first_overlaps.get();
}

// What it allocated may have been freed by a thread that works for no message.
int64_t sure_growth(const Message& message) {
  return message.own_bytes.get() +
         std::min<int64_t>(unowned_bytes.get() - message.first_unowned_bytes.get(), 0);
}

Message* running(const ThreadHeap& thread, const void* caller) {
  if (messages.open_count() == 0) return nullptr;
  const uint64_t entry = thread.epochs.newest();
  Message* newest = messages.at(OpenEpochs::message_of(entry));
  if (newest != nullptr && (entry & OpenEpochs::kHasMark) == 0) return newest;
  // Reading a mark takes system calls, which a lone message with no limit can do without.
  if (newest != nullptr && (entry & OpenEpochs::kSharesThread) == 0 && messages.open_count() == 1 &&
      newest->limit_bytes.get() == 0) {
    return newest;
  }
  return background::is_in_loader(caller) ? nullptr : messages.at(message_of_mark(read_mark()));
}

void look(ThreadHeap& thread, int64_t change_bytes, const void* caller) {
  if (thread.sampling.busy) return;
  const HeapCall call(&thread);
  int64_t bytes = take_pending(thread);
  Message* message = running(thread, caller);
  // Another task had the thread at the last look. What has been freed since was most likely that
  // task's, whereas what has been allocated could be any task's.
  const Ref before = std::exchange(thread.metering.message, ref_of(message));
  if (before != thread.metering.message) {
    const int64_t earlier_bytes = bytes - change_bytes;
    credit(earlier_bytes < 0 ? messages.find(before) : nullptr, earlier_bytes);
    bytes = change_bytes;
  }
  credit(message, bytes);
  if (change_bytes <= 0) return;
  thread.sampling.busy = true;
  messages.for_each_enclosing(message != nullptr ? message : messages.find(innermost.get()),
                              [&](Message& each) { follow_peak(each, caller); });
  message_limit::check_small_growth(thread, message);
  thread.sampling.busy = false;
}

OpenEpochs::Handle begin(ThreadHeap& thread, LabelId label, uint64_t flags, uint64_t limit_bytes) {
  settle(thread);
  const Ref parent = ref_of(running(thread, nullptr));
  Message* message = messages.claim();
  if (message == nullptr) return thread.epochs.begin(label, flags);
  const OpenEpochs::Handle epoch = thread.epochs.begin(label, flags, messages.index_of(*message));
  message->parent.set(parent);
  message->serial.set(OpenEpochs::serial_of(epoch.entry));
  message->label.set(label);
  message->since_ns.set(latest_sample_ns());
  for (auto* figure : {&message->own_bytes, &message->peak_bytes, &message->captured_bytes,
                       &message->published_bytes}) {
    figure->set(0);
  }
  message->first_unowned_bytes.set(unowned_bytes.get());
  message->first_overlaps.set(overlaps.get());
  if (parent != 0 || messages.open_count() == 0)
    message->first_live_bytes.set(exact_live_bytes());
  else
    overlaps.add_shared(1);
  message_limit::set(*message, limit_bytes, thread, (flags & OpenEpochs::kSharesThread) != 0);
  note_overlap(*message, messages.open(*message));
  innermost.set(thread.metering.message = message->ref.get());
  return epoch;
}

void end(ThreadHeap* thread, OpenEpochs::Handle epoch) {
  Message* message = message_of(epoch);
  if (message == nullptr) return costs.add(os, {.label = static_cast<LabelId>(epoch.entry)});
  if (thread != nullptr) {
    message_limit::withdraw_interrupt(*thread);
    settle(*thread);
    if (thread->metering.message == message->ref.get())
      thread->metering.message = message->parent.get();
  }
  note_overlap(*message, messages.open_count());
  raise_peak(*message);
  const records::Outcome outcome{
      message->label.get(), static_cast<uint64_t>(message->peak_bytes.get()),
      message->limit_bytes.get(), is_approximate(*message), message_limit::has_failed(*message)};
  const bool was_published = message->published_bytes.get() != 0;
  if (outcome.is_approximate && message->parent.get() == 0)
    unowned_bytes.add_shared(std::max<int64_t>(message->own_bytes.get(), 0));
  innermost.set(message->parent.get());
  messages.close(*message);
  costs.beat_record(outcome.label, outcome.peak_bytes);
  costs.add(os, outcome);
  if (was_published) observe_end_of_large_message();
}

void rename(OpenEpochs::Handle epoch) {
  Message* message = message_of(epoch);
  if (message == nullptr) return;
  const auto label = static_cast<LabelId>(epoch.entry);
  const LabelId before = message->label.exchange(label);
  if (before != label && message->captured_bytes.get() != 0 &&
      costs.beat_record(label, message->peak_bytes.get())) {
    observe_worst_renamed(before, label);
  }
}

void share(OpenEpochs::Handle epoch) {
  Message* message = message_of(epoch);
  if (message == nullptr) return;
  message->limit_bytes.set(0);
  overlaps.add_shared(1);
}

int64_t peak_so_far(ThreadHeap& thread, Message& message) {
  settle(thread);
  raise_peak(message);
  return message.peak_bytes.get();
}

void describe(records::Snapshot& snapshot) {
  std::ranges::fill(snapshot.open_messages, records::OpenMessage{});
  snapshot.open_message_count = 0;
  messages.for_each([&](Message& message) {
    records::OpenMessage open{std::max<int64_t>(growth_of(message), 0), message.since_ns.get(),
                              message.label.get(), is_approximate(message)};
    for (uint64_t index = 0; index < records::kMostOpenMessages; ++index) {
      records::OpenMessage& listed = snapshot.open_messages[index];
      if (index == snapshot.open_message_count || open.growth_bytes > listed.growth_bytes)
        std::swap(open, listed);
      if (index == snapshot.open_message_count) break;
    }
    snapshot.open_message_count =
        std::min(snapshot.open_message_count + 1, records::kMostOpenMessages);
  });
}

records::OpenMessage largest_open() {
  records::OpenMessage largest{};
  messages.for_each([&](Message& message) {
    const int64_t bytes = growth_of(message);
    if (bytes <= largest.growth_bytes) return;
    largest = {bytes, message.since_ns.get(), message.label.get(), is_approximate(message)};
  });
  return largest;
}

uint64_t activity() { return 2 * heap.threads().epochs_ended() + messages.open_count(); }

// A child that was forked in a message is no part of it, unless it returns from a signal handler to
// a call that may be halfway through opening or closing one.
void forget_in_child(bool interrupted) {
  if (!interrupted) messages.close_all_in_child();
  costs.forget_in_child();
}

}  // namespace epochalloc::process::meter
