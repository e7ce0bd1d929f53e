#include "python_hook/holders/tensors.h"

namespace epochalloc::holders {
namespace {

// In a TensorImpl, the rank is followed by five sizes, five strides, an offset, the number of
// elements and their type. What comes before varies with the release.
constexpr size_t kInlineRank = 5;
constexpr size_t kRankToCount = 2 * kInlineRank + 2;
constexpr size_t kFirstRankWord = 6;
constexpr size_t kLastRankWord = 10;
// By c10::ScalarType.
constexpr uint8_t kElementBytes[] = {1, 1, 2, 4, 8, 2, 4, 8, 4, 8, 16, 1, 1, 1, 4, 2};

std::optional<size_t> bytes_at(std::span<const Address> words) {
  const size_t rank = words[0];
  const size_t type = words[kRankToCount + 1] & UINT16_MAX;
  if (rank > kInlineRank || type >= std::size(kElementBytes)) return std::nullopt;
  size_t count = 1;
  for (const size_t size : words.subspan(1, rank)) count *= size;
  if (count == 0 || count != words[kRankToCount]) return std::nullopt;
  return count * kElementBytes[type];
}

}  // namespace

std::optional<size_t> bytes_in_tensor(NativeMemory& memory, Address tensor) {
  Address words[kLastRankWord + kRankToCount + 2];
  // In some torch releases a flag comes before the TensorImpl pointer, so try both places.
  if (!memory.copy(field(tensor, kHeaderBytes), words) &&
      !memory.copy(field(tensor, kHeaderBytes + sizeof(Address)), words)) {
    return std::nullopt;
  }
  for (size_t index = kLastRankWord; index >= kFirstRankWord; --index) {
    if (const auto bytes = bytes_at(std::span(words).subspan(index))) return bytes;
  }
  return std::nullopt;
}

}  // namespace epochalloc::holders
