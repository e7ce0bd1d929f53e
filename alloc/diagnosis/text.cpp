#include "alloc/diagnosis/text.h"

#include <charconv>
#include <cmath>

namespace epochalloc::diagnosis {
namespace {

template <class... Arguments>
std::string digits(Arguments... arguments) {
  char buffer[400];
  return {buffer, std::to_chars(buffer, std::end(buffer), arguments...).ptr};
}

std::string two_hex_digits(unsigned byte) { return hex_text(0x100 + byte).substr(1); }

}  // namespace

std::string size_text(double bytes) {
  constexpr const char* kUnits[] = {" B", " KiB", " MiB", " GiB", " TiB"};
  // In GiB, one decimal would hide the growth of 100 MiB.
  constexpr int kDecimals[] = {0, 1, 1, 3, 3};
  size_t unit = 0;
  for (; std::abs(bytes) >= 1024 && unit + 1 < std::size(kUnits); ++unit) bytes /= 1024;
  return digits(bytes, std::chars_format::fixed, kDecimals[unit]) + kUnits[unit];
}

std::string count_text(uint64_t count) {
  if (count < 1000) return digits(count);
  return count_text(count / 1000) + ',' + digits(1000 + count % 1000).substr(1);
}

std::string hex_text(uint64_t number) { return digits(number, 16); }

std::string printable(std::string_view text) {
  std::string shown;
  for (const unsigned char byte : text) {
    const bool is_wide_control = shown.ends_with('\xc2') && byte < 0xa0;
    if (is_wide_control) shown.pop_back();
    const bool is_control = byte < ' ' || byte == 0x7f || is_wide_control;
    shown += is_control ? "\\x" + two_hex_digits(byte) : std::string(1, static_cast<char>(byte));
  }
  return shown;
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string whole;
  for (const std::string& part : parts) {
    if (!part.empty()) whole.append(whole.empty() ? "" : separator).append(part);
  }
  return whole;
}

std::string say(std::string_view pattern, std::initializer_list<std::string_view> parts) {
  std::string sentence;
  for (const std::string_view part : parts) {
    const size_t gap = pattern.find("{}");
    sentence.append(pattern.substr(0, gap)).append(part);
    pattern.remove_prefix(gap + 2);
  }
  return sentence.append(pattern);
}

Json::Json(const std::string& string) : text(1, '"') {
  for (const unsigned char byte : string) {
    const bool is_special = byte < ' ' || byte == '"' || byte == '\\';
    text += is_special ? "\\u00" + two_hex_digits(byte) : std::string(1, static_cast<char>(byte));
  }
  text += '"';
}

Json::Json(double number) : text(digits(number, std::chars_format::fixed, 3)) {}

Json Json::object(std::initializer_list<std::pair<const char*, Json>> fields) {
  std::vector<std::string> parts;
  for (const auto& [name, value] : fields) parts.push_back(say(R"("{}":{})", {name, value.text}));
  Json json;
  json.text = '{' + join(parts, ",") + '}';
  return json;
}

}  // namespace epochalloc::diagnosis
