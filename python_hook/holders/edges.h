// Names the step from one object to another as source code would. Keys of data dicts are not shown.
#pragma once

#include "python_hook/holders/types.h"

namespace epochalloc::holders {

// An object's role for its referrer, such as being its __dict__. It affects how edges are named.
enum class Role : uint8_t { kPlain, kNamespace, kClosure, kThreadLocals };

struct Edge {
  enum class Kind : uint8_t {
    kUnnamed,
    kHidden,  // the program does not see this step, as from an instance to its dict
    kItem,
    kAttribute,
    kMember,  // an attribute whose name is a C string
    kLocal,
    kClosure,
    kContextVariable,
  };

  Kind kind = Kind::kUnnamed;
  Role role = Role::kPlain;  // of the object that it leads to
  Address name = 0;

  bool is_named() const { return kind >= Kind::kAttribute; }
  bool operator==(const Edge&) const = default;
};

struct Referrer {
  Address object;
  Role role;
  Address parent;  // its own referrer
};

Edge edge_between(Types& types, const Referrer& from, Address to);
// The item's index in a short list or tuple, or -1.
int index_in(Types& types, Address sequence, Address item);
// The code of a function, a frame or a generator; otherwise 0.
Address code_of(Types& types, Address object);

}  // namespace epochalloc::holders
