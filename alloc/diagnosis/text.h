// Formats numbers, sentences and JSON, in the same way whatever the host's locale.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

namespace epochalloc::diagnosis {

std::string size_text(double bytes);     // "12.3 MiB"
std::string count_text(uint64_t count);  // "12,345"
std::string hex_text(uint64_t number);
// Escapes control characters, so that a user's text cannot drive a terminal.
std::string printable(std::string_view text);
std::string join(const std::vector<std::string>& parts, std::string_view separator);
// Replaces each "{}" in `pattern` with the next part.
std::string say(std::string_view pattern, std::initializer_list<std::string_view> parts);

std::string size_text(std::integral auto bytes) { return size_text(static_cast<double>(bytes)); }

inline bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

struct Json {
  Json() = default;
  Json(const std::string& string);
  Json(const char* string) : Json(std::string(string)) {}
  Json(double number);
  Json(std::integral auto number) : text(std::to_string(number)) {}

  static Json object(std::initializer_list<std::pair<const char*, Json>> fields);
  template <class Items, class Convert>
  static Json list(const Items& items, Convert convert) {
    std::vector<std::string> parts;
    parts.reserve(std::size(items));
    for (const auto& item : items) parts.push_back(Json(convert(item)).text);
    Json json;
    json.text = '[' + join(parts, ",") + ']';
    return json;
  }
  static Json boolean(bool value) {
    Json json;
    json.text = value ? "true" : "false";
    return json;
  }
  static Json or_null(const std::string& string) { return string.empty() ? Json() : Json(string); }

  std::string text = "null";
};

}  // namespace epochalloc::diagnosis
