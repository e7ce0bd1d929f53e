#include "python_hook/holders/native_memory.h"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace epochalloc::holders {
namespace {

constexpr size_t kWordBytes = sizeof(Address);
// After so many words with no pointer among them, the rest of a block is taken for plain data.
constexpr size_t kMostPlainWords = 96;
constexpr size_t kLookAhead = 8;
constexpr size_t kLargestForeignBytes = 2 * kKiB;

std::optional<BlockInfo> block_at(Address start) {
  return describe(interpreter.map->tag(start), start);
}

void prefetch(Address start) {
  __builtin_prefetch(pointer_to(start));
  __builtin_prefetch(pointer_to(start + kCacheLineBytes));
}

bool could_be_pointer(Address word) {
  return word >= 16 * kPageBytes && word >> kAddressBits == 0 && word % kWordBytes == 0;
}

// Whether the word is a std::vector's end or capacity pointer. Those may equal the start of the
// next block, and must not be taken for references to it.
bool is_end_of_vector(std::span<const Address> words, size_t index) {
  const Address word = words[index];
  const auto ends_block_at = [&](Address start) {
    if (start >= word || word - start > kLargestSlabBlock || word % kGranuleBytes != 0)
      return false;
    const std::optional<BlockInfo> info = block_at(start);
    return info && start + info->usable_bytes == word;
  };
  return (index >= 1 && index + 1 < words.size() && words[index + 1] == word &&
          ends_block_at(words[index - 1])) ||
         (index >= 2 && words[index - 2] <= words[index - 1] && words[index - 1] <= word &&
          ends_block_at(words[index - 2]));
}

// A block of a page or more may contain a whole page, which the program could have protected.
bool is_always_readable(BlockInfo block) { return block.usable_bytes < kPageBytes; }

}  // namespace

NativeMemory::NativeMemory(Forest& forest, const Unreached& unreached, bool serves_malloc)
    : forest_(forest),
      unreached_(unreached),
      blocks_(forest.budget),
      serves_malloc_(serves_malloc) {
  syscall(SYS_pipe2, pipe_, O_CLOEXEC | O_NONBLOCK);
}

NativeMemory::~NativeMemory() {
  for (const int end : pipe_) {
    if (end >= 0) syscall(SYS_close, end);
  }
}

// Copies through a pipe: a bad address gives EFAULT rather than a crash, and sandboxes allow pipes.
bool NativeMemory::copy(Address from, std::span<Address> words) {
  const long written = syscall(SYS_write, pipe_[1], from, words.size_bytes());
  return written > 0 && syscall(SYS_read, pipe_[0], words.data(), written) == written &&
         static_cast<size_t>(written) == words.size_bytes();
}

void NativeMemory::spread() {
  while (owners_done_ < forest_.native_owners.size() && forest_.budget.step()) {
    for (; owners_done_ < forest_.native_owners.size() && forest_.budget.step(); ++owners_done_) {
      if (owners_done_ + kLookAhead < forest_.native_owners.size()) {
        prefetch(forest_.nodes[forest_.native_owners[owners_done_ + kLookAhead]].object);
      }
      scan_owner(forest_.native_owners[owners_done_]);
    }
    sweep([](const Block& block) { return block.distance < kNearby; });
    sweep([&](const Block& block) { return block.owner < forest_.application_nodes; });
    // Most blocks are libraries' own tables, so scan those only if much memory still has no holder.
    if (forest_.has_unclaimed()) sweep([](const Block& /*block*/) { return true; });
    blocks_done_ = blocks_.size();
    forest_.spread();
  }
}

template <class Filter>
void NativeMemory::sweep(Filter is_due) {
  for (size_t index = blocks_done_; index < blocks_.size() && forest_.budget.step(); ++index) {
    const Block block = blocks_[index];
    if (block.is_done || !is_due(block)) continue;
    blocks_[index].is_done = true;
    if (index + kLookAhead < blocks_.size()) prefetch(blocks_[index + kLookAhead].start);
    scan_block(block);
  }
}

void NativeMemory::scan_owner(NodeId owner) {
  const Address object = forest_.nodes[owner].object;
  const TypeFacts facts = forest_.types.of(object);
  const Block body{.start = object,
                   .owner = owner,
                   .is_readable = true,
                   .is_tensors = facts.kind == Kind::kTensor || facts.kind == Kind::kStorage,
                   .leads_to_data = facts.kind == Kind::kFile};
  if (facts.kind == Kind::kArray) follow(field(object, kArrayData), body);
  const std::span words(pointer_to<const Address>(object), facts.native_bytes / kWordBytes);
  for (size_t index = kHeaderBytes / kWordBytes; index < words.size(); ++index) {
    if (index * kWordBytes == facts.weak_list_offset || is_end_of_vector(words, index)) continue;
    follow(words[index], body);
  }
}

void NativeMemory::scan_block(const Block& block) {
  Address words[256];
  size_t plain_words = 0;
  for (size_t done = 0; done < block.bytes; done += sizeof words) {
    const std::span part(words, std::min(sizeof words, block.bytes - done) / kWordBytes);
    if (block.is_readable) {
      // A thread without the GIL may have freed it since, but its page stays mapped.
      if (interpreter.map->tag(block.start).empty()) return;
      std::memcpy(words, pointer_to(block.start + done), part.size_bytes());
    } else if (!copy(block.start + done, part)) {
      return;
    }
    for (size_t index = 0; index < part.size(); ++index) {
      const bool is_pointer = could_be_pointer(part[index]) &&
                              (forest_.is_seen(part[index]) || is_end_of_vector(part, index) ||
                               follow(part[index], block));
      plain_words = is_pointer ? 0 : plain_words + 1;
      if (plain_words == kMostPlainWords) return;
    }
    if (!forest_.budget.step()) return;
  }
}

bool NativeMemory::follow(Address word, const Block& from) {
  if (!could_be_pointer(word)) return false;
  if (forest_.is_seen(word)) return true;
  if (unreached_.contains(word)) {
    if (unreached_.has_outside_reference(word)) forest_.reach(word, from.owner);
    return true;
  }
  Block next = from;
  next.start = word;
  next.distance = static_cast<uint8_t>(std::min(from.distance + 1, UINT8_MAX));
  next.is_done = false;
  const Tag tag = interpreter.map->tag(word);
  if (tag.empty()) return follow_foreign(word, next);

  Address start = word;
  std::optional<BlockInfo> info = describe(tag, start);
  // An object may start after a GC header, and a library may align its data inside a large block.
  if (!info) info = block_at(start = word - kHeaderBytes);
  if (!info) info = describe(tag, start = round_down(word, kPageBytes));
  if (!info || word >= start + info->usable_bytes ||
      (info->is_small() && word - start > kHeaderBytes)) {
    return false;
  }
  const bool is_pythons = info->domain == Domain::kPython;
  if (is_pythons && is_known_object(start, info->usable_bytes)) return true;
  if (tag.sampled()) forest_.claim_around(word, from.owner, next.distance);
  // Tensor data, strings and file buffers are not scanned, since any pointer in them is stale.
  const bool is_data = from.leads_to_data || info->domain == Domain::kTorch ||
                       (is_pythons && info->is_small() && word == start && is_text(word, *info));
  if (!is_data && forest_.see(word)) {
    next.bytes = static_cast<uint32_t>(std::min<size_t>(start + info->usable_bytes - word, kGiB));
    next.is_readable = is_always_readable(*info);
    blocks_.push(next);
  }
  return true;
}

bool NativeMemory::is_text(Address start, BlockInfo block) {
  Address type = 0;
  if (is_always_readable(block)) {
    type = type_of(start);
  } else {
    copy(start + kObjectType, {&type, 1});
  }
  return type == interpreter.string_type || type == interpreter.bytes_type;
}

bool NativeMemory::is_known_object(Address start, size_t bytes) const {
  for (size_t offset = 0; offset <= 2 * kHeaderBytes && offset < bytes; offset += kHeaderBytes) {
    if (forest_.is_seen(start + offset) || unreached_.contains(start + offset)) return true;
  }
  return false;
}

// After a late installation, the structs between a tensor and its data are in glibc's heap. There a
// chunk is preceded by its size, and is in use if the low bit of the next chunk's size is set.
bool NativeMemory::follow_foreign(Address word, Block next) {
  if (serves_malloc_ || !next.is_tensors || word % kGranuleBytes != 0 ||
      interpreter.map->region(word) != nullptr || !forest_.see(word)) {
    return false;
  }
  Address size = 0;
  Address next_size = 0;
  if (!copy(word - kWordBytes, {&size, 1})) return false;
  size = round_down(size, kWordBytes);
  if (size < 2 * kGranuleBytes || size > kLargestForeignBytes || size % kGranuleBytes != 0 ||
      !copy(word - kWordBytes + size, {&next_size, 1}) || next_size % 2 == 0) {
    return false;
  }
  next.bytes = static_cast<uint32_t>(size - kWordBytes);
  next.is_readable = false;
  blocks_.push(next);
  return true;
}

}  // namespace epochalloc::holders
