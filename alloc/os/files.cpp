#include "alloc/os/files.h"

#include <cstring>

#include "alloc/os/clocks.h"
#include "alloc/os/gvisor.h"
#include "alloc/os/lines.h"

namespace epochalloc {

std::string_view read_file(const char* path, std::span<char> buffer) {
  size_t length = 0;
  with_files([&] {
    const Descriptor file(path, O_RDONLY);
    while (const size_t got = file.read(buffer.subspan(length))) length += got;
  });
  return {buffer.data(), length};
}

bool file_contains(const char* path, std::string_view text, std::span<char> buffer) {
  const Descriptor file(path, O_RDONLY);
  for (size_t offset = 0;; offset += buffer.size() - text.size()) {
    const long got = syscall(SYS_pread64, file.number(), buffer.data(), buffer.size(), offset);
    if (got <= 0) return false;
    if (memmem(buffer.data(), got, text.data(), text.size()) != nullptr) return true;
  }
}

uint64_t read_field(const char* path, int index) {
  char buffer[1024];
  std::string_view text = read_file(path, buffer);
  if (const size_t name_end = text.rfind(") "); name_end != std::string_view::npos) {
    text.remove_prefix(name_end + 2);
  }
  for (; index > 0; --index) take_field(text, ' ');
  return parse_count(take_field(text, ' ')).value_or(0);
}

size_t anonymous_resident_bytes() {
  const ResidentSet set = read_resident_set();
  if (!set.is_gvisor) return minus_or_zero(set.bytes, set.file_bytes);
  static constinit GvisorFileBytes file_bytes;
  return minus_or_zero(set.bytes, file_bytes.get(precise_now_ns));
}

}  // namespace epochalloc
