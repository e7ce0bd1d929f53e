#include "alloc/process/message_limit.h"

#include <unistd.h>

#include "alloc/base/fixed_text.h"
#include "alloc/process/attribution.h"
#include "alloc/process/host.h"
#include "alloc/process/private_api.h"
#include "alloc/record/labels.h"
#include "alloc/sampling/countdown.h"
#include "alloc/sampling/modules.h"

namespace epochalloc::process::message_limit {

constinit Relaxed<bool> is_in_use;

namespace {

using meter::messages;
using records::Message;

// Under `auto`, a smaller message is not to blame for a full container.
constexpr int64_t kLeastAutoBytes = 16 * kMiB;
// After a failure, the clean-up may allocate this much more.
constexpr int64_t kGraceBytes = 32 * kMiB;

constinit Relaxed<uint64_t> failed_messages;
constinit Relaxed<int (*)(int shares_thread)> interrupt;
constinit Relaxed<void (*)()> withdraw;

// Parts of the paths of libraries that turn a null from malloc into an error. Many do not: Rust
// aborts, and pandas' hash tables crash. operator new is in libepochalloc.
constexpr std::string_view kCheckingLibraries[] = {
    "/libepochalloc", "/libpython", "/lib-dynload/", "/_multiarray_umath", "/_imaging.",
    "/libarrow.",     "/libc10.",   "/libffi.",      "/libsqlite3.",       "/libz."};

// With no interpreter there is no other way to stop a message, and the program itself has asked.
bool may_refuse(Domain domain, const void* caller) {
  if (domain != Domain::kMalloc || interrupt.get() == nullptr) return true;
  records::Module module{};
  if (!records::find_module(address_of(caller), module)) return false;
  const std::string_view path = module.link->l_name;
  return path.empty() || std::ranges::any_of(kCheckingLibraries, [&](std::string_view part) {
           return path.find(part) != std::string_view::npos;
         });
}

bool is_largest(const Message& message, int64_t bytes) {
  bool found = true;
  messages.for_each([&](Message& other) {
    found &= other.parent.get() != message.parent.get() || meter::sure_growth(other) <= bytes;
  });
  return found;
}

bool passes_limit(const Message& message, int64_t more_bytes) {
  const uint64_t limit_bytes = message.limit_bytes.get();
  const int64_t bytes = meter::sure_growth(message) + more_bytes;
  const auto& grace = more_bytes != 0 ? message.large_grace_bytes : message.small_grace_bytes;
  if (limit_bytes == 0 || bytes <= grace.get()) return false;
  if (limit_bytes != EPOCHALLOC_LIMIT_AUTO) return static_cast<uint64_t>(bytes) > limit_bytes;
  return bytes >= kLeastAutoBytes && more_bytes > host::room_bytes() && is_largest(message, bytes);
}

// An epoch's own limit takes the place of the setting's in those that it is nested in. An epoch
// that another thread or task has begun is a message of its own, which outer limits do not fail.
Message* find_overrun(Message* running, int64_t more_bytes) {
  Message* found = nullptr;
  bool has_own_limit = false;
  if (running == nullptr) return nullptr;
  messages.for_each_enclosing(running, [&](Message& message) {
    if (message.runner.get() != running->runner.get()) return;
    const bool applies = !has_own_limit || !message.has_default_limit.get();
    has_own_limit |= !message.has_default_limit.get();
    if (applies && passes_limit(message, more_bytes)) found = &message;
  });
  return found;
}

// Only the first failure makes room for large blocks, or a loop that tries again would have no
// bound.
void fail(Message& running, const Message& guilty, int64_t more_bytes) {
  const int64_t bytes = meter::sure_growth(guilty) + more_bytes;
  const bool is_first = !has_failed(guilty);
  messages.for_each_enclosing(&running, [](Message& message) {
    const int64_t grace_bytes = std::max<int64_t>(meter::sure_growth(message), 0) + kGraceBytes;
    message.small_grace_bytes.set(grace_bytes);
    message.large_grace_bytes.replace(0, grace_bytes);
  });
  if (!is_first) return;
  failed_messages.add_shared(1);
  const uint64_t limit_bytes = guilty.limit_bytes.get();
  const FixedText<64> limit = limit_bytes == EPOCHALLOC_LIMIT_AUTO
                                  ? FixedText<64>("the room left under the memory limit")
                                  : FixedText<64>("its limit of ", Mebibytes{limit_bytes});
  warn({FixedText<256>("failing message \"", records::labels.text(guilty.label.get()),
                       "\" in process ", getpid(), ": it needs ",
                       Mebibytes{static_cast<uint64_t>(bytes)}, ", which is more than ",
                       limit.c_str())
            .c_str()});
}

}  // namespace

void set(Message& message, uint64_t limit_bytes, const ThreadHeap& thread, bool shares_thread) {
  message.has_default_limit.set(limit_bytes == 0);
  if (const Settings* read = settings_if_read(); limit_bytes == 0 && read != nullptr) {
    limit_bytes = read->message_limit_bytes;
  }
  message.limit_bytes.set(limit_bytes == EPOCHALLOC_LIMIT_NONE ? 0 : limit_bytes);
  message.large_grace_bytes.set(0);
  message.small_grace_bytes.set(0);
  if (message.limit_bytes.get() != 0) is_in_use.set(true);
  message.runner.set(!is_in_use.get() ? 0 : shares_thread ? read_context() : address_of(&thread));
}

void withdraw_interrupt(ThreadHeap& thread) {
  const auto take_back =
      std::exchange(thread.metering.is_interrupted, false) ? withdraw.get() : nullptr;
  if (take_back != nullptr) take_back();
}

bool refuses_large(ThreadHeap& thread, Domain domain, size_t more_bytes, const void* caller) {
  size_t& refused_bytes = thread.metering.refused_tensor_bytes;
  const bool is_same_tensor =
      round_up(more_bytes, kPageBytes) == refused_bytes && refused_bytes != 0;
  if (!is_same_tensor) {
    refused_bytes = 0;
    Message* running = thread.sampling.busy ? nullptr : meter::running(thread, caller);
    const auto bytes = static_cast<int64_t>(std::min(more_bytes, kMaxBlockBytes));
    const Message* guilty = find_overrun(running, bytes);
    if (guilty == nullptr || !may_refuse(domain, caller)) return false;
    withdraw_interrupt(thread);
    fail(*running, *guilty, bytes);
  }
  refused_bytes = domain == Domain::kTorch ? round_up(more_bytes, kPageBytes) : 0;
  return true;
}

void check_small_growth(ThreadHeap& thread, Message* message) {
  const auto ask = is_in_use.get() ? interrupt.get() : nullptr;
  thread.metering.is_overdue = false;
  if (ask == nullptr || find_overrun(message, 0) == nullptr) return;
  const bool shares_thread =
      thread.epochs.has_others(messages.for_each_enclosing(message, [](Message& /*each*/) {}));
  thread.metering.is_overdue = ask(shares_thread ? 1 : 0) == 0;
  thread.metering.is_interrupted |= !thread.metering.is_overdue;
  if (thread.metering.is_overdue) records::look_at_next_allocation(thread);
}

}  // namespace epochalloc::process::message_limit

using namespace epochalloc;
using namespace epochalloc::process;

void epochalloc_private_set_interrupt(int (*interrupt)(int shares_thread),
                                      void (*withdraw)()) noexcept {
  message_limit::withdraw.set(withdraw);
  message_limit::interrupt.set(interrupt);
}

uint64_t epochalloc_private_failed_messages() noexcept {
  return message_limit::failed_messages.get();
}

int epochalloc_private_fail_if_over_limit() noexcept {
  const ThreadHeap* thread = existing_heap();
  records::Message* running = meter::running(thread != nullptr ? *thread : closed_heap, nullptr);
  const records::Message* guilty = message_limit::find_overrun(running, 0);
  if (guilty != nullptr) message_limit::fail(*running, *guilty, 0);
  return guilty != nullptr ? 1 : 0;
}
