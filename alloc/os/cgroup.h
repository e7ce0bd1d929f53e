// The memory limits of the process's control group, version 1 or 2, and of the groups above it.
// A file that is missing or makes no sense counts as no limit.
#pragma once

#include <span>
#include <string_view>

#include "alloc/os/limit_policy.h"

namespace epochalloc {

// For one thread at a time. Its buffers are members, since callers may have small stacks.
class Cgroup {
 public:
  // Finds the group's folder. `root` is put before every path.
  void locate(std::string_view root = {});

  // One entry for each group that has a limit, from the process's own outwards. Valid until the
  // next call.
  std::span<const MemoryUse> read();

 private:
  static constexpr size_t kPathBytes = 1024;
  static constexpr size_t kMostLimits = 8;

  // Always null-terminated. After an overflow c_str() is empty, so that opening it fails.
  class Path {
   public:
    const char* c_str() const { return overflowed_ ? "" : text_; }
    std::string_view view() const { return {text_, length_}; }
    Path& cut_to(size_t length);
    Path& append(std::string_view text);
    // Undoes mountinfo's octal escapes.
    Path& append_escaped(std::string_view text);

   private:
    char text_[kPathBytes] = {};
    size_t length_ = 0;
    bool overflowed_ = false;
  };

  bool find_group(std::string_view root);
  void consider_mount(std::string_view root, std::string_view line);
  const char* file(std::string_view folder, std::string_view name);
  uint64_t limit_of(std::string_view folder);
  uint64_t use_of(std::string_view folder);
  uint64_t sum_of_stats(std::string_view folder, std::span<const std::string_view> names);

  bool version_1_ = false;
  Path group_;               // within the hierarchy
  Path folder_;              // the group's files; empty if they were not found
  size_t mount_length_ = 0;  // of the part of `folder_` that is the outermost visible group
  Path scratch_;
  char line_[2 * kPathBytes] = {};
  MemoryUse uses_[kMostLimits] = {};
};

}  // namespace epochalloc
