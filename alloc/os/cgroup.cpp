#include "alloc/os/cgroup.h"

#include "alloc/os/lines.h"

namespace epochalloc {
namespace {

// Version 1 writes "no limit" as a huge number.
constexpr uint64_t kNoLimit = uint64_t{1} << 60;

// Page cache and slab that the kernel can drop. Shared memory is not counted in these fields.
constexpr std::string_view kReclaimable1[] = {"total_active_file", "total_inactive_file"};
constexpr std::string_view kReclaimable2[] = {"active_file", "inactive_file", "slab_reclaimable"};
constexpr std::string_view kInheritedLimit1[] = {"hierarchical_memory_limit"};

bool has_field(std::string_view list, char separator, std::string_view wanted) {
  while (!list.empty()) {
    if (take_field(list, separator) == wanted) return true;
  }
  return false;
}

std::string_view without_last_slash(std::string_view path) {
  if (path.ends_with('/')) path.remove_suffix(1);
  return path;
}

std::optional<uint64_t> read_count(const char* path) {
  char buffer[32];
  return parse_count(Lines(path, buffer).next().value_or(""));
}

}  // namespace

Cgroup::Path& Cgroup::Path::cut_to(size_t length) {
  length_ = length;
  text_[length_] = '\0';
  overflowed_ = false;
  return *this;
}

Cgroup::Path& Cgroup::Path::append(std::string_view text) {
  overflowed_ = overflowed_ || length_ + text.size() >= kPathBytes;
  if (overflowed_) return *this;
  std::ranges::copy(text, text_ + length_);
  return cut_to(length_ + text.size());
}

Cgroup::Path& Cgroup::Path::append_escaped(std::string_view text) {
  append(take_field(text, '\\'));
  while (text.size() >= 3) {
    const auto byte = static_cast<char>((text[0] & 3) << 6 | (text[1] & 7) << 3 | (text[2] & 7));
    text.remove_prefix(3);
    append({&byte, 1}).append(take_field(text, '\\'));
  }
  return *this;
}

void Cgroup::locate(std::string_view root) {
  folder_.cut_to(0);
  if (!find_group(root)) return;
  Lines mounts(file(root, "proc/self/mountinfo"), line_);
  while (const auto line = mounts.next()) consider_mount(root, *line);
}

// Lines are "id:controllers:path". If both versions are mounted, a version 1 memory line wins.
bool Cgroup::find_group(std::string_view root) {
  bool found = false;
  Lines groups(file(root, "proc/self/cgroup"), line_);
  while (auto line = groups.next()) {
    const std::string_view id = take_field(*line, ':');
    const bool has_memory = has_field(take_field(*line, ':'), ',', "memory");
    if (!line->starts_with('/') || line->size() >= kPathBytes) continue;
    if (!has_memory && id != "0") continue;
    group_.cut_to(0).append(without_last_slash(*line));
    version_1_ = has_memory;
    found = true;
    if (has_memory) break;
  }
  return found;
}

// Lines are "id parent device top mount-point options [tags] - type source type-options". A
// container often mounts only its own part of the hierarchy, which `top` then names. The last
// mount that holds the group wins, since it may cover earlier ones.
void Cgroup::consider_mount(std::string_view root, std::string_view line) {
  for (int skipped = 0; skipped < 3; ++skipped) take_field(line, ' ');
  const std::string_view escaped_top = without_last_slash(take_field(line, ' '));
  const std::string_view mount_point = take_field(line, ' ');
  while (!line.empty() && take_field(line, ' ') != "-") {
  }
  if (take_field(line, ' ') != (version_1_ ? "cgroup" : "cgroup2")) return;
  take_field(line, ' ');
  if (version_1_ && !has_field(line, ',', "memory")) return;

  const std::string_view top = scratch_.cut_to(0).append_escaped(escaped_top).view();
  std::string_view below = group_.view();
  if (!below.starts_with(top)) return;
  below.remove_prefix(top.size());
  // ".." is a group outside this cgroup namespace.
  if ((!below.empty() && !below.starts_with('/')) || has_field(below, '/', "..")) return;
  mount_length_ = folder_.cut_to(0).append(root).append_escaped(mount_point).view().size();
  if (*folder_.append(below).c_str() == '\0') folder_.cut_to(0);
}

std::span<const MemoryUse> Cgroup::read() {
  std::string_view folder = folder_.view();
  if (folder.empty()) return {};
  size_t count = 0;
  uint64_t lowest = kNoLimit;
  for (; count + 1 < kMostLimits; folder = {folder.data(), folder.rfind('/')}) {
    if (const uint64_t limit = limit_of(folder); limit < kNoLimit) {
      uses_[count++] = {limit, use_of(folder)};
      lowest = std::min(lowest, limit);
    }
    if (folder.size() <= mount_length_) break;
  }
  // Version 1 also reports a limit set above the mount. Our own usage stands in for that group's.
  const uint64_t hidden = version_1_ ? sum_of_stats(folder_.view(), kInheritedLimit1) : 0;
  if (hidden != 0 && hidden < lowest) uses_[count++] = {hidden, use_of(folder_.view())};
  return {uses_, count};
}

const char* Cgroup::file(std::string_view folder, std::string_view name) {
  return scratch_.cut_to(0).append(folder).append("/").append(name).c_str();
}

uint64_t Cgroup::limit_of(std::string_view folder) {
  const auto limit_in = [&](std::string_view name) {
    const uint64_t limit = read_count(file(folder, name)).value_or(0);
    return limit != 0 ? limit : kNoLimit;
  };
  if (version_1_) return limit_in("memory.limit_in_bytes");
  return std::min(limit_in("memory.max"), limit_in("memory.high"));
}

uint64_t Cgroup::use_of(std::string_view folder) {
  const uint64_t charged =
      read_count(file(folder, version_1_ ? "memory.usage_in_bytes" : "memory.current")).value_or(0);
  return minus_or_zero(charged, version_1_ ? sum_of_stats(folder, kReclaimable1)
                                           : sum_of_stats(folder, kReclaimable2));
}

uint64_t Cgroup::sum_of_stats(std::string_view folder, std::span<const std::string_view> names) {
  uint64_t sum = 0;
  Lines stats(file(folder, "memory.stat"), line_);
  while (auto line = stats.next()) {
    if (std::ranges::find(names, take_field(*line, ' ')) == names.end()) continue;
    sum += std::min(parse_count(*line).value_or(0), kNoLimit);
  }
  return sum;
}

}  // namespace epochalloc
