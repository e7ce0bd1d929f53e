#include "alloc/record/labels.h"

#include <algorithm>
#include <cstring>

namespace epochalloc::records {
namespace {

// Up to any NUL, and never through the middle of a UTF-8 character.
std::string_view cut(std::string_view text) {
  size_t length = std::min({text.size(), text.find('\0'), Labels::kLongestBytes});
  while (length > 0 && length < text.size() && (text[length] & 0xc0) == 0x80) --length;
  return {text.data(), length};
}

}  // namespace

constinit Labels labels;

LabelId Labels::intern(std::string_view text) {
  text = cut(text);
  if (text.empty()) return 0;
  size_t searched = 0;
  size_t count = count_.load();
  do {
    for (; searched < count; ++searched) {
      const Entry& entry = entries_[searched + 1];
      if (std::string_view(entry.text, entry.length.load(std::memory_order_acquire)) == text) {
        return static_cast<LabelId>(searched + 1);
      }
    }
    if (count + 1 == kOverflow) return kOverflow;
  } while (!count_.compare_exchange_weak(count, count + 1));
  Entry& entry = entries_[count + 1];
  std::memcpy(entry.text, text.data(), text.size());
  entry.length.store(static_cast<uint8_t>(text.size()), std::memory_order_release);
  return static_cast<LabelId>(count + 1);
}

const char* Labels::text(LabelId label) const {
  if (label == kOverflow) return "(other)";
  return entries_[label].length.load(std::memory_order_acquire) != 0 ? entries_[label].text : "";
}

}  // namespace epochalloc::records
