// Looks up the functions, files and lines of source that a record's frames stand for.
#pragma once

#include "alloc/diagnosis/sites.h"

namespace epochalloc::diagnosis {

struct Location {
  std::string file;  // for native code with no debug information, "module+0xOFFSET"
  uint32_t line = 0;
  std::string function = {};
  std::string symbol = {};  // a native function's mangled name
};

class Symbols {
 public:
  enum class Depth : uint8_t {
    kNone,       // reads no file
    kFunctions,  // reads symbol tables and sources
    kLines,      // also runs addr2line on modules that have debug information
  };

  explicit Symbols(Depth depth) : depth_(depth) {}

  // Innermost first, and never empty. Without `in_full` it does not wait for addr2line.
  std::vector<Location> stack_of(const Place& place, bool in_full = true);
  Location site_of(const Place& place, bool in_full = true) {
    return stack_of(place, in_full)[place.stack().site];
  }
  // The text of the line, or nothing if its file cannot be read.
  std::string source_of(const Place& place, const Location& location) const;

 private:
  using Offsets = std::map<uint32_t, Location>;

  const Location& locate(const Place& place, const Frame& frame, bool with_lines);

  Depth depth_;
  std::map<std::string, Offsets> modules_[2];  // without lines, and with them
};

}  // namespace epochalloc::diagnosis
