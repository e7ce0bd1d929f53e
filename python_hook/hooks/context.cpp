// Looks a context variable up from inside an allocation, as the frames are read: without the GIL,
// calling nothing of CPython's but one read of thread-local storage, and trusting no pointer.
// A context's variables are in a trie whose nodes never change, and only the thread that is in a
// context gives it a new one, so all that this reaches stays alive for the length of the look-up.
#include <bit>

#include "alloc/base/keep_errno.h"
#include "alloc/process/attribution.h"
#include "alloc/process/context_api.h"
#include "alloc/process/entry.h"
#include "python_hook/hooks/careful_reader.h"

namespace epochalloc::python {
namespace {

constexpr int kWord = sizeof(Address);
constexpr int kSearchedThreadBytes = 64 * kWord;
constexpr int kBitsPerLevel = 5;
constexpr size_t kMostMarks = 64;

// Written while no reader is registered.
constinit epochalloc_private_marks layout = {};
constinit int thread_context = 0;  // where PyThreadState has its context

class Lookup {
 public:
  Address context() { return memory_.read(address_of(layout.this_thread()), thread_context); }

  uint64_t newest_open_mark() {
    const Address marks = value_in(field(field(context(), 1), 0));
    for (size_t count = std::min(field(marks, 0), kMostMarks); count > 0; --count) {
      const Address mark =
          memory_.read(marks, layout.tuple_bytes + static_cast<int>(count - 1) * kWord);
      if (type_of(mark) != address_of(layout.mark_type)) return 0;
      if (const uint64_t state = field(mark, 0)) return state;
    }
    return 0;
  }

 private:
  // A word that follows the object's header.
  Address field(Address object, int index) {
    return memory_.read(object, layout.object_bytes + index * kWord);
  }
  Address type_of(Address object) { return field(object, -1); }

  // The types of nodes are not exported, but are named "hamt_array_node" and so on.
  char kind_of(Address node) { return memory_.read<char>(field(type_of(node), 1), sizeof "hamt"); }

  // It gives up where two variables share all 32 bits of a hash.
  Address value_in(Address node) {
    const auto wide_hash = static_cast<uint64_t>(layout.variable_hash);
    const auto hash = static_cast<uint32_t>(wide_hash ^ wide_hash >> 32);
    for (int shift = 0; shift < 32 && node != 0; shift += kBitsPerLevel) {
      const int branch = static_cast<int>(hash >> shift & 31);
      const char kind = kind_of(node);
      if (kind == 'a') {
        node = field(node, branch);
        continue;
      }
      // A length, a bit for each branch in use, and for each a key and a value, or null and a node.
      const auto in_use = static_cast<uint32_t>(field(node, 1));
      if (kind != 'b' || (in_use >> branch & 1) == 0) return 0;
      const int pair = 2 + 2 * std::popcount(in_use & ((1U << branch) - 1));
      const Address key = field(node, pair);
      node = field(node, pair + 1);
      if (key != 0) return key == address_of(layout.variable) ? node : 0;
    }
    return 0;
  }

  CarefulReader memory_{process::tables.map};
};

uint64_t read_context() {
  const KeepErrno keep;
  return Lookup().context();
}

uint64_t read_mark() {
  const KeepErrno keep;
  return Lookup().newest_open_mark();
}

}  // namespace
}  // namespace epochalloc::python

int epochalloc_private_follow_marks(const epochalloc_private_marks* marks,
                                    uint64_t expected) noexcept {
  using namespace epochalloc;
  using namespace epochalloc::python;
  process::set_mark_reader(nullptr, nullptr);
  if (marks == nullptr) return 0;
  const KeepErrno keep;
  layout = *marks;
  CarefulReader memory(process::tables.map);
  for (thread_context = 0; thread_context < kSearchedThreadBytes; thread_context += kWord) {
    const Address found = memory.read(address_of(layout.this_thread()), thread_context);
    if (found != address_of(layout.context) || read_mark() != expected) continue;
    process::set_mark_reader(read_mark, read_context);
    return 1;
  }
  return 0;
}
