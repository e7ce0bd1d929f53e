#include "python_hook/holders/types.h"

#include <algorithm>

namespace epochalloc::holders {
namespace {

constexpr size_t kMostNativeBytes = 2048;

// Matched by address, because extensions reuse these types' names, as Cython does for generators.
constexpr std::pair<const char*, Kind> kCoreTypes[] = {
    {"PyList_Type", Kind::kList},          {"PyTuple_Type", Kind::kTuple},
    {"PyDict_Type", Kind::kDict},          {"PySet_Type", Kind::kSet},
    {"PyFrozenSet_Type", Kind::kSet},      {"PyByteArray_Type", Kind::kByteArray},
    {"PyCell_Type", Kind::kCell},          {"PyCode_Type", Kind::kCode},
    {"PyFunction_Type", Kind::kFunction},  {"PyFrame_Type", Kind::kFrame},
    {"PyGen_Type", Kind::kGenerator},      {"PyCoro_Type", Kind::kGenerator},
    {"PyAsyncGen_Type", Kind::kGenerator}, {"PyTraceBack_Type", Kind::kTraceback},
};
constinit Address core_types[std::size(kCoreTypes)] = {};

struct KnownType {
  std::string_view name;
  Kind kind;
  bool is_native;  // it points to memory that neither its traversal nor its kind accounts for
};

constexpr KnownType kKnownTypes[] = {
    {"hamt_bitmap_node", Kind::kContextNode, false},
    {"PyCapsule", Kind::kOther, true},
    {"collections.deque", Kind::kDeque, true},
    {"collections.OrderedDict", Kind::kDict, true},
    {"collections.defaultdict", Kind::kDict, false},
    {"_asyncio.Task", Kind::kTask, false},
    {"_thread._local", Kind::kThreadLocal, false},
    {"_io.BufferedReader", Kind::kFile, true},
    {"_io.BufferedWriter", Kind::kFile, true},
    {"_io.BufferedRandom", Kind::kFile, true},
    {"weakref.ReferenceType", Kind::kOther, false},
    {"weakref.ProxyType", Kind::kOther, false},
    {"weakref.CallableProxyType", Kind::kOther, false},
    {"numpy.ndarray", Kind::kArray, false},
    {"torch._C.TensorBase", Kind::kTensor, true},
    {"torch._C._TensorBase", Kind::kTensor, true},
    {"torch._C.StorageBase", Kind::kStorage, true},
};

ptrdiff_t size_at(Address type, int offset) { return field<ptrdiff_t>(type, offset); }

// Whether the type adds C fields to its base, beyond the slots that a class statement can add.
bool adds_native_fields(Address type) {
  const Address base = field(type, kTypeBase);
  if (base == 0) return false;
  ptrdiff_t added = size_at(type, kTypeBasicSize) - size_at(base, kTypeBasicSize);
  if ((flags_of(type) & kIsHeapType) == 0) return added > 0;
  constexpr ptrdiff_t kWord = sizeof(Address);
  added -= kWord * size_at(type, kObjectLength);
  if (size_at(type, kTypeWeakListOffset) > 0 && size_at(base, kTypeWeakListOffset) == 0) {
    added -= kWord;
  }
  const bool has_dict_field =
      size_at(type, kTypeDictOffset) != 0 && (flags_of(type) & kHasManagedDict) == 0;
  if (has_dict_field && size_at(base, kTypeDictOffset) == 0) added -= kWord;
  return added > 0;
}

}  // namespace

void Types::prepare() {
  for (size_t index = 0; index < std::size(core_types); ++index) {
    core_types[index] = find_symbol(kCoreTypes[index].first);
  }
}

TypeFacts Types::learn(Address type) {
  TypeFacts facts{};
  facts.type = type;
  if ((flags_of(type) & kIsCollectable) != 0) {
    facts.traverse = field<decltype(facts.traverse)>(type, kTypeTraverse);
    facts.is_collectable = field<decltype(facts.is_collectable)>(type, kTypeIsCollectable);
  }
  for (Address base = type; base != 0; base = field(base, kTypeBase)) {
    if (const Address* core = std::ranges::find(core_types, base); core != std::end(core_types)) {
      facts.kind = kCoreTypes[core - core_types].second;
      break;
    }
    // Trust the name only if the type has C fields, since a Python class can be given any name.
    const std::string_view name = name_of(base);
    if (!adds_native_fields(base) && name != "_thread._local") continue;
    const KnownType* known = std::ranges::find(kKnownTypes, name, &KnownType::name);
    const bool is_known = known != std::end(kKnownTypes);
    const bool is_builtin =
        (flags_of(base) & kIsHeapType) == 0 && name.find('.') == std::string_view::npos;
    if (facts.native_bytes == 0 && (is_known ? known->is_native : !is_builtin)) {
      facts.native_bytes =
          static_cast<uint16_t>(std::min(field<size_t>(base, kTypeBasicSize), kMostNativeBytes));
    }
    if (!is_known) continue;
    facts.kind = known->kind;
    break;
  }
  facts.weak_list_offset = static_cast<uint16_t>(
      std::clamp<ptrdiff_t>(size_at(type, kTypeWeakListOffset), 0, kMostNativeBytes));
  facts.has_separate_values = (interpreter.version() == 11 || interpreter.version() == 12) &&
                              (flags_of(type) & kHasManagedDict) != 0;
  facts.is_leaf =
      facts.traverse == nullptr && facts.native_bytes == 0 && facts.kind == Kind::kOther;
  return facts;
}

Address attribute_values(Address object) {
  const Address type = type_of(object);
  if (interpreter.version() == 10 || (flags_of(type) & kHasManagedDict) == 0) return 0;
  if (interpreter.version() == 11) return field(object, kManagedValues);
  if (interpreter.version() == 12) {
    const Address tagged = field(object, kManagedDict);
    return tagged % 2 == 1 ? tagged + 1 : 0;
  }
  if ((flags_of(type) & kHasInlineValues) == 0) return 0;
  return object + field<size_t>(type, kTypeBasicSize) + sizeof(Address);
}

}  // namespace epochalloc::holders
