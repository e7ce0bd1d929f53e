// What the walk needs to know about an object's type.
#pragma once

#include "python_hook/holders/interpreter.h"

namespace epochalloc::holders {

// Subclasses are of their base's kind.
enum class Kind : uint8_t {
  kOther,
  kList,
  kTuple,
  kDict,
  kSet,
  kDeque,
  kByteArray,
  kCell,
  kCode,
  kFunction,
  kFrame,
  kGenerator,
  kTraceback,
  kTask,
  kThreadLocal,
  kFile,
  kContextNode,
  kArray,
  kTensor,
  kStorage,
};

constexpr bool is_container(Kind kind) { return kind >= Kind::kList && kind <= Kind::kDeque; }

struct TypeFacts {
  using Visit = int (*)(Address object, void* context);

  Address type;
  int (*traverse)(Address object, Visit visit, void* context);  // null if the collector ignores it
  int (*is_collectable)(Address object);                        // null if every instance is
  uint16_t native_bytes;  // how much of an instance may point to memory that no traversal reports
  uint16_t weak_list_offset;
  Kind kind;
  bool has_separate_values;
  bool is_leaf;
};

class Types {
 public:
  // Call this before taking the GIL, because it takes the dynamic loader's lock.
  static void prepare();

  // Valid until the next call.
  const TypeFacts& of(Address object) {
    const Address type = type_of(object);
    TypeFacts& facts = known_[type * 0x9e3779b97f4a7c15 >> (64 - kIndexBits)];
    if (facts.type != type) [[unlikely]] {
      facts = learn(type);
    }
    return facts;
  }

 private:
  static constexpr unsigned kIndexBits = 11;

  static TypeFacts learn(Address type);

  TypeFacts known_[size_t{1} << kIndexBits];
};

// Where an instance's attributes are while it has no dict, in the order of its class's shared keys.
// 0 if they are elsewhere.
Address attribute_values(Address object);

}  // namespace epochalloc::holders
