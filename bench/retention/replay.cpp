// usage: retention_replay TRACE SMALL_US_PER_MIB LARGE_US_PER_MIB
//
// Replays a trace from record.cpp under the heap's retention rule and under its rivals. For each it
// prints its name, the share of time spent on giving memory back, and the mean MiB kept between
// messages. Free memory is taken to be one piece in each pool, so fragmentation is left out.
#include <cstdio>
#include <deque>
#include <fstream>
#include <functional>
#include <vector>

#include "alloc/backend/retention_rule.h"
#include "alloc/base/settings.h"

namespace {

using namespace epochalloc;
using Prices = std::array<float, kPoolCount>;  // nanoseconds a page

struct Message {
  float busy_ns = 0;
  Budgets start{};  // pages in use
  Budgets peak{};
  Budgets end{};
};

// After each message, it is told what releases have cost since the last, and gives the budgets.
using Policy = std::function<Budgets(const Message& message, float spent_ns)>;

// What comes before the first mark is start-up, and counts as one message.
std::vector<Message> read_trace(const char* path) {
  std::ifstream trace(path);
  std::vector<Message> messages;
  Message message;
  uint64_t start_ns = 0;
  uint64_t now_ns = 0;
  long bytes[kPoolCount];
  for (bool ends = false; trace >> now_ns >> bytes[0] >> bytes[1] >> ends;) {
    for (size_t pool = 0; pool < kPoolCount; ++pool) {
      message.end[pool] = pages_for(std::max(bytes[pool], 0L));
      message.peak[pool] = std::max(message.peak[pool], message.end[pool]);
    }
    if (!ends) continue;
    message.busy_ns = static_cast<float>(now_ns - std::exchange(start_ns, now_ns));
    messages.push_back(message);
    message.start = message.peak = message.end;
  }
  return messages;
}

Policy priced_rule(Prices prices, float share, float memory_ns) {
  std::array<PoolCosts, kPoolCount> pools{{{{}, prices[0]}, {{}, prices[1]}}};
  return [=, allowance = Allowance(memory_ns)](const Message& message, float spent_ns) mutable {
    const float fading = allowance.advance(message.busy_ns + spent_ns, spent_ns, share);
    for (size_t pool = 0; pool < kPoolCount; ++pool) {
      pools[pool].curve.add_cycle(message.peak[pool] - message.start[pool],
                                  message.peak[pool] - message.end[pool]);
      pools[pool].curve.fade(fading);
    }
    return choose_budgets(pools, allowance.nanoseconds(), message.end[0] + message.end[1]);
  };
}

// Keeps a page while its second most recent use is younger than a time in proportion to its price.
Policy second_use(Prices prices, float share) {
  constexpr float kTypicalPages = pages_for(64 * kMiB);
  return [=, recent = std::deque<Message>()](const Message& message, float) mutable {
    recent.push_front(message);
    Budgets budgets{};
    for (size_t pool = 0; pool < kPoolCount; ++pool) {
      size_t highest = 0;
      size_t second = 0;
      float age_ns = 0;
      for (const Message& earlier : recent) {
        age_ns += earlier.busy_ns;
        if (age_ns > prices[pool] * kTypicalPages / share) break;
        second = std::max(second, std::min(highest, earlier.peak[pool]));
        highest = std::max(highest, earlier.peak[pool]);
      }
      budgets[pool] = minus_or_zero(second, message.end[pool]);
    }
    return budgets;
  };
}

// Keeps the median demand of the last 16 messages, whatever that costs.
Policy median() {
  return [demands = std::array<std::array<size_t, 16>, kPoolCount>(), count = size_t{0}](
             const Message& message, float) mutable {
    Budgets budgets{};
    for (size_t pool = 0; pool < kPoolCount; ++pool) {
      demands[pool][count % 16] = message.peak[pool] - message.start[pool];
      auto sorted = demands[pool];
      std::ranges::sort(sorted);
      budgets[pool] = sorted[8];
    }
    ++count;
    return budgets;
  };
}

void replay(const char* name, const Policy& policy, const std::vector<Message>& messages,
            Prices prices) {
  Budgets resident{};
  Budgets highest{};
  double busy_ns = 0;
  double total_spent_ns = 0;
  double kept_pages = 0;
  for (const Message& message : messages) {
    float spent_ns = 0;
    for (size_t pool = 0; pool < kPoolCount; ++pool) {
      const size_t refaults =
          minus_or_zero(std::min(message.peak[pool], highest[pool]), resident[pool]);
      spent_ns += prices[pool] * static_cast<float>(refaults);
      highest[pool] = std::max(highest[pool], message.peak[pool]);
    }
    const Budgets budgets = policy(message, spent_ns);
    for (size_t pool = 0; pool < kPoolCount; ++pool) {
      resident[pool] =
          std::min(std::max(resident[pool], message.peak[pool]), message.end[pool] + budgets[pool]);
      kept_pages += static_cast<double>(resident[pool] - message.end[pool]);
    }
    if (&message != messages.data()) busy_ns += message.busy_ns + spent_ns;
    total_spent_ns += spent_ns;
  }
  std::printf("%s\t%.4f\t%.1f\n", name, total_spent_ns / busy_ns,
              kept_pages / static_cast<double>(messages.size()) / pages_for(kMiB));
}

}  // namespace

int main(int count, char** arguments) {
  const std::vector<Message> messages =
      count == 4 ? read_trace(arguments[1]) : std::vector<Message>();
  if (messages.size() < 2) {
    std::fputs(
        "usage: retention_replay TRACE SMALL_US_PER_MIB LARGE_US_PER_MIB\n"
        "The trace must have two messages or more.\n",
        stderr);
    return 2;
  }
  const auto price = [&](int index) {
    return std::strtof(arguments[index], nullptr) * 1000 / pages_for(kMiB);
  };
  const Prices prices{price(2), price(3)};
  const auto share = static_cast<float>(Settings{}.release_share);
  const auto fixed = [](size_t pages) {
    return [=](const Message&, float) { return Budgets{pages, pages}; };
  };
  const std::pair<const char*, Policy> policies[] = {
      {"the rule", priced_rule(prices, share, Allowance::kMemoryNs)},
      {"the rule, forgetting in 1 s", priced_rule(prices, share, Allowance::kMemoryNs / 4)},
      {"the rule, forgetting in 16 s", priced_rule(prices, share, Allowance::kMemoryNs * 4)},
      {"second use", second_use(prices, share)},
      {"median", median()},
      {"keep nothing", fixed(0)},
      {"keep everything", fixed(SIZE_MAX / 2)},
  };
  for (const auto& [name, policy] : policies) replay(name, policy, messages, prices);
}
