#include "alloc/sampling/modules.h"

#include <dlfcn.h>

#include <algorithm>
#include <atomic>

namespace epochalloc::records {
namespace {

using FindObject = int (*)(void* address, Module* result);
constinit std::atomic<FindObject> find_object{nullptr};

// .eh_frame_hdr, as linkers write it. Entries follow in order of address, as offsets from its
// start.
struct UnwindIndex {
  static constexpr uint8_t kUsualFormat[] = {1, 0x1b, 0x03, 0x3b};

  struct Entry {
    int32_t function;
    int32_t description;
  };

  uint8_t format[4];
  int32_t descriptions;
  uint32_t entry_count;
};

// The start of a frame description entry in .eh_frame, as compilers write it.
struct FrameDescription {
  uint32_t length_bytes;
  uint32_t common_part;
  int32_t function;  // as an offset from this field
  int32_t function_bytes;
};

// Null for a format other than the usual one, which ends the walk of the stack.
const FrameDescription* describe(Address code, Address& function) {
  Module module;
  if (!find_module(code, module) || module.unwind_index == nullptr) return nullptr;
  const auto* index = static_cast<const UnwindIndex*>(module.unwind_index);
  if (!std::ranges::equal(index->format, UnwindIndex::kUsualFormat)) return nullptr;

  const Address base = address_of(index);
  const auto* first = reinterpret_cast<const UnwindIndex::Entry*>(index + 1);
  const auto* after = std::partition_point(
      first, first + index->entry_count,
      [&](const UnwindIndex::Entry& entry) { return base + entry.function <= code; });
  if (after == first) return nullptr;

  function = base + after[-1].function;
  const auto* found =
      static_cast<const FrameDescription*>(pointer_to(base + after[-1].description));
  const bool is_usual =
      address_of(&found->function) + found->function == function && found->function_bytes > 0;
  return is_usual && code < function + found->function_bytes ? found : nullptr;
}

}  // namespace

void prepare_modules() {
  const auto found = reinterpret_cast<FindObject>(dlsym(RTLD_DEFAULT, "_dl_find_object"));
  // The host's next dlerror() must not see our failure.
  if (found == nullptr) dlerror();
  find_object.store(found);
}

bool can_find_modules() { return find_object.load() != nullptr; }

bool find_module(Address address, Module& module) {
  return can_find_modules() && find_object.load()(pointer_to(address), &module) == 0;
}

// libgcc's struct dwarf_eh_bases.
struct UnwindBases {
  void* text;
  void* data;
  void* function;
};

// Stands in for the lookup in our private copy of libgcc, which takes the loader's lock if it was
// built for a glibc before 2.35, as that of a manylinux wheel is.
extern "C" const void* _Unwind_Find_FDE(void* code, UnwindBases* bases) {
  Address function = 0;
  const FrameDescription* found = describe(address_of(code), function);
  *bases = {nullptr, nullptr, pointer_to(function)};
  return found;
}

}  // namespace epochalloc::records
