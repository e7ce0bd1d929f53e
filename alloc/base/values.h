// Values as people type them: in any case, with stray spaces or quotes round them.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace epochalloc {

// Drops white space, and one pair of quotes such as an env file leaves in place.
std::string_view trimmed(std::string_view text);

bool equals_ignoring_case(std::string_view text, std::string_view lower_case);

// "64M", "64MiB", "64 mb", "0.5G", "4096". Every unit is a power of 1024.
std::optional<uint64_t> parse_bytes(std::string_view text);

// "500ms", "1.5 s", "2min". A bare number is seconds.
std::optional<uint64_t> parse_nanoseconds(std::string_view text);

std::optional<bool> parse_switch(std::string_view text);

}  // namespace epochalloc
