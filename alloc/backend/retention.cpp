#include "alloc/backend/retention.h"

namespace epochalloc {
namespace {

// An update takes a microsecond or two, with a system call.
constexpr uint64_t kShortestIntervalNs = kMillisecondNs / 2;

}  // namespace

void Retention::configure(const Settings& settings) {
  fixed_pages_.set(settings.retain_bytes ? *settings.retain_bytes / kPageBytes : kNone);
  share_.set(static_cast<float>(settings.release_share));
}

void Retention::update() {
  const uint64_t now_ns = os_.now_ns();
  if (keeps_nothing() || now_ns < updated_ns_.get() + kShortestIntervalNs) return;
  const std::unique_lock guard(lock_, std::try_to_lock);
  if (!guard) return;

  // Busy time is CPU time, but no more than has passed: one thread's release can hold up the rest.
  // Where the CPU clock is refused, all time counts.
  const uint64_t cpu_ns = os_.process_cpu_ns();
  const uint64_t passed_ns = updated_ns_.get() == 0 ? 0 : minus_or_zero(now_ns, updated_ns_.get());
  const uint64_t used_ns = minus_or_zero(cpu_ns, std::exchange(cpu_ns_, cpu_ns));
  const uint64_t busy_ns = cpu_ns == 0 ? passed_ns : std::min(passed_ns, used_ns);
  updated_ns_.set(now_ns);

  const uint64_t total_ns = pages_.total(&PagePool::spent_ns);
  const uint64_t spent_ns = total_ns - std::exchange(spent_ns_, total_ns);
  const float fading =
      allowance_.advance(static_cast<float>(busy_ns), static_cast<float>(spent_ns), share_.get());
  // A fixed budget is not the rule's to cut, only to divide.
  const Budgets budgets = choose_budgets(
      {pages_.pool(kSmallPool).costs(fading), pages_.pool(kLargePool).costs(fading)},
      is_fixed() ? 0 : allowance_.nanoseconds(), pages_.used_pages(), fixed_pages_.get());
  for (size_t pool = 0; pool < kPoolCount; ++pool) budget_pages_[pool].set(budgets[pool]);
  if (is_fixed()) return;
  busy_ns_.add(busy_ns);
  within_means_.set(!allowance_.is_deep_in_debt());
}

void Retention::restart() {
  for (PagePool& pool : pages_.pools()) pool.restart_cycles();
  const std::unique_lock guard(lock_, std::try_to_lock);
  if (guard) allowance_.forgive();
}

}  // namespace epochalloc
