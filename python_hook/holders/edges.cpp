#include "python_hook/holders/edges.h"

#include <optional>

namespace epochalloc::holders {
namespace {

// A namespace with more names than this is really a table, so its entries are shown as items.
constexpr size_t kMostAttributes = 256;
constexpr size_t kMostGlobals = 4096;
constexpr size_t kLongestIndexed = 8;

// PyMemberDef.
struct Member {
  const char* name;
  int type;
  ptrdiff_t offset;
  int flags;
  const char* doc;
};
constexpr int kObjectMembers[] = {6, 16};

Edge member(const char* name, Role role = Role::kPlain) {
  return {Edge::Kind::kMember, role, address_of(name)};
}

bool is_instance(Address object, Address type) {
  return interpreter.is_subtype(type_of(object), type) != 0;
}

Edge in_namespace(const Referrer& from, Address value) {
  Edge edge{Edge::Kind::kItem};
  const bool is_instances = from.parent != 0 && !is_instance(from.parent, interpreter.module_type);
  if (length_of(from.object) > (is_instances ? kMostAttributes : kMostGlobals)) return edge;
  for_each_item(from.object, [&](Address key, Address held) {
    if (held != value || !is_identifier(key)) return true;
    edge = {Edge::Kind::kAttribute, Role::kPlain, key};
    return false;
  });
  return edge;
}

Address dict_of(Address object) {
  const Address type = type_of(object);
  if (interpreter.version() > 10 && (flags_of(type) & kHasManagedDict) != 0) {
    return field(object, kManagedDict);
  }
  const auto offset = field<ptrdiff_t>(type, kTypeDictOffset);
  return offset > 0 ? field(object, offset) : 0;
}

std::optional<Edge> among_values(Address object, Address value) {
  const Address values = attribute_values(object);
  if (values == 0 || (flags_of(type_of(object)) & kIsHeapType) == 0) return std::nullopt;
  const Address keys = field(type_of(object), interpreter.objects->type_shared_keys);
  if (keys == 0) return std::nullopt;
  const Address entries =
      keys + kKeysIndices + (size_t{1} << field<uint8_t>(keys, kKeysIndexBytesLog2));
  auto count = field<size_t>(keys, kKeysEntryCount);
  // From 3.13 the values begin with their capacity.
  if (interpreter.version() >= 13) {
    count = std::min<size_t>(count, field<uint8_t>(values - sizeof(Address), 0));
  }
  for (size_t index = 0; index < count; ++index) {
    const Address name = field(entries + index * kKeysEntryBytes, 0);
    if (field(values + index * sizeof(Address), 0) != value || !is_identifier(name)) continue;
    return Edge{Edge::Kind::kAttribute, Role::kPlain, name};
  }
  return std::nullopt;
}

std::optional<Edge> among_members(Address object, Address value) {
  for (Address type = type_of(object); type != 0; type = field(type, kTypeBase)) {
    const auto* entry = field<const Member*>(type, kTypeMembers);
    for (; entry != nullptr && entry->name != nullptr; ++entry) {
      const bool holds_object =
          entry->type == kObjectMembers[0] || entry->type == kObjectMembers[1];
      if (holds_object && field(object, entry->offset) == value) return member(entry->name);
    }
  }
  return std::nullopt;
}

std::optional<Edge> among_locals(Frame frame, Address value) {
  const Address code = frame.code();
  for (size_t index = 0, count = code != 0 ? count_locals(code) : 0; index < count; ++index) {
    if (frame.local(index) != value) continue;
    return Edge{Edge::Kind::kLocal, Role::kPlain, name_of_local(code, index)};
  }
  return std::nullopt;
}

// A function's free variables are the last of its locals.
Edge in_closure(const Referrer& from, Address cell) {
  const Address code = field(from.parent, kFunctionCode);
  const size_t cells = length_of(from.object);
  const size_t locals = code != 0 ? count_locals(code) : 0;
  for (size_t index = 0; index < cells && cells <= locals; ++index) {
    if (tuple_item(from.object, index) != cell) continue;
    return {Edge::Kind::kClosure, Role::kPlain, name_of_local(code, locals - cells + index)};
  }
  return {};
}

std::optional<Edge> in_function(Address function, Address to) {
  if (to == field(function, kFunctionClosure)) return Edge{Edge::Kind::kHidden, Role::kClosure};
  if (to == field(function, kFunctionGlobals)) return member("__globals__", Role::kNamespace);
  if (to == field(function, kFunctionDefaults)) return member("__defaults__");
  if (to == field(function, kFunctionKeywordDefaults)) {
    return member("__kwdefaults__", Role::kNamespace);
  }
  return std::nullopt;
}

// A node of a context's HAMT holds pairs: a variable and its value, or null and a deeper node.
Edge in_context(Address node, Address value) {
  const Address items = node + field<size_t>(type_of(node), kTypeBasicSize);
  for (size_t index = 1; index < length_of(node); index += 2) {
    const Address place = items + index * sizeof(Address);
    const Address variable = field(place - sizeof(Address), 0);
    if (field(place, 0) != value || variable == 0) continue;
    if (name_of(type_of(variable)) != "_contextvars.ContextVar") break;
    return {Edge::Kind::kContextVariable, Role::kPlain, field(variable, kContextVariableName)};
  }
  return {Edge::Kind::kHidden};
}

std::optional<Edge> by_kind(Types& types, Address from, Address to) {
  switch (types.of(from).kind) {
    case Kind::kCell:
      return Edge{Edge::Kind::kHidden};
    case Kind::kFunction:
      return in_function(from, to);
    case Kind::kFrame:
      return among_locals(Frame::of_frame_object(from), to);
    case Kind::kGenerator:
      if (interpreter.version() == 10 && types.of(to).kind == Kind::kFrame) {
        return Edge{Edge::Kind::kHidden};
      }
      if (interpreter.version() == 10) return std::nullopt;
      return among_locals(Frame::of_generator(from), to);
    case Kind::kThreadLocal:
      if (type_of(to) != interpreter.dict_type) return std::nullopt;
      return Edge{Edge::Kind::kHidden, Role::kThreadLocals};
    case Kind::kContextNode:
      return in_context(from, to);
    case Kind::kArray:
      return to == field(from, kArrayBase) ? member("base") : Edge{Edge::Kind::kItem};
    default:
      return std::nullopt;
  }
}

}  // namespace

Edge edge_between(Types& types, const Referrer& from, Address to) {
  const bool leads_to_dict = type_of(to) == interpreter.dict_type;
  if (from.role == Role::kNamespace && is_instance(from.object, interpreter.dict_type)) {
    return in_namespace(from, to);
  }
  if (from.role == Role::kClosure) return in_closure(from, to);
  if (from.role == Role::kThreadLocals) {
    return {Edge::Kind::kHidden, leads_to_dict ? Role::kNamespace : Role::kPlain};
  }
  if (to == dict_of(from.object)) return {Edge::Kind::kHidden, Role::kNamespace};
  if (const auto edge = by_kind(types, from.object, to)) return *edge;
  if (const auto edge = among_values(from.object, to)) return *edge;
  if (const auto edge = among_members(from.object, to)) return *edge;
  if (is_container(types.of(from.object).kind)) return {Edge::Kind::kItem};
  return {name_of(type_of(to)).starts_with("hamt") ? Edge::Kind::kHidden : Edge::Kind::kUnnamed};
}

int index_in(Types& types, Address sequence, Address item) {
  const Kind kind = types.of(sequence).kind;
  if ((kind != Kind::kList && kind != Kind::kTuple) || length_of(sequence) > kLongestIndexed) {
    return -1;
  }
  const Address items = kind == Kind::kList ? field(sequence, kListItems)
                                            : sequence + interpreter.objects->tuple_items;
  for (size_t index = 0; index < length_of(sequence); ++index) {
    if (field(items + index * sizeof(Address), 0) == item) return static_cast<int>(index);
  }
  return -1;
}

Address code_of(Types& types, Address object) {
  switch (types.of(object).kind) {
    case Kind::kFunction:
      return field(object, kFunctionCode);
    case Kind::kFrame:
      return Frame::of_frame_object(object).code();
    case Kind::kGenerator:
      if (interpreter.version() == 10) return field(object, kGeneratorCode310);
      return Frame::of_generator(object).code();
    default:
      return 0;
  }
}

}  // namespace epochalloc::holders
