#include "alloc/base/values.h"

#include <algorithm>
#include <span>

#include "alloc/base/layout.h"

namespace epochalloc {
namespace {

struct Unit {
  std::string_view names;  // separated by spaces; a leading space admits no unit at all
  uint64_t scale;
};

constexpr Unit kByteUnits[] = {
    {" b byte bytes", 1},  {"k kb ki kib", kKiB},       {"m mb mi mib", kMiB},
    {"g gb gi gib", kGiB}, {"t tb ti tib", kKiB* kGiB},
};

constexpr Unit kTimeUnits[] = {
    {"us usec \xc2\xb5s", 1000},
    {"ms msec millisecond milliseconds", kMillisecondNs},
    {" s sec secs second seconds", kSecondNs},
    {"m min mins minute minutes", 60 * kSecondNs},
    {"h hr hour hours", 3600 * kSecondNs},
};

// Far above any real size or time, and low enough that sums of them cannot overflow.
constexpr uint64_t kLargestValue = uint64_t{1} << 60;

bool is_digit(char c) { return c >= '0' && c <= '9'; }

std::string_view without_spaces(std::string_view text) {
  constexpr std::string_view kSpaces[] = {" ", "\t", "\r", "\n", "\xc2\xa0"};
  for (size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view space : kSpaces) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

bool is_one_of(std::string_view text, std::string_view names) {
  while (true) {
    const size_t length = std::min(names.find(' '), names.size());
    if (equals_ignoring_case(text, {names.data(), length})) return true;
    if (length == names.size()) return false;
    names.remove_prefix(length + 1);
  }
}

// Removes a decimal number from the front of `text`. strtod is avoided as it depends on the locale.
std::optional<double> take_number(std::string_view& text) {
  double digits = 0;
  double divisor = 1;
  bool past_point = false;
  bool seen_digit = false;
  for (; !text.empty(); text.remove_prefix(1)) {
    if (text.front() == '.' && !past_point) {
      past_point = true;
    } else if (is_digit(text.front())) {
      seen_digit = true;
      digits = digits * 10 + (text.front() - '0');
      if (past_point) divisor *= 10;
    } else {
      break;
    }
  }
  if (!seen_digit) return std::nullopt;
  return digits / divisor;
}

std::optional<uint64_t> parse_quantity(std::string_view text, std::span<const Unit> units) {
  text = trimmed(text);
  const std::optional<double> number = take_number(text);
  if (!number) return std::nullopt;
  for (const Unit& unit : units) {
    if (!is_one_of(without_spaces(text), unit.names)) continue;
    const double value = *number * static_cast<double>(unit.scale) + 0.5;
    if (value < static_cast<double>(kLargestValue)) return static_cast<uint64_t>(value);
  }
  return std::nullopt;
}

}  // namespace

std::string_view trimmed(std::string_view text) {
  text = without_spaces(text);
  if (text.size() >= 2 && text.front() == text.back() &&
      (text.front() == '"' || text.front() == '\'')) {
    return without_spaces({text.data() + 1, text.size() - 2});
  }
  return text;
}

bool equals_ignoring_case(std::string_view text, std::string_view lower_case) {
  return std::ranges::equal(text, lower_case, [](char typed, char wanted) {
    return (typed >= 'A' && typed <= 'Z' ? typed - 'A' + 'a' : typed) == wanted;
  });
}

std::optional<uint64_t> parse_bytes(std::string_view text) {
  return parse_quantity(text, kByteUnits);
}

std::optional<uint64_t> parse_nanoseconds(std::string_view text) {
  return parse_quantity(text, kTimeUnits);
}

std::optional<bool> parse_switch(std::string_view text) {
  if (is_one_of(trimmed(text), "1 true yes on")) return true;
  if (is_one_of(trimmed(text), "0 false no off")) return false;
  return std::nullopt;
}

}  // namespace epochalloc
