// Reads the objects of a CPython whose GIL the caller holds. Nothing here runs Python code or
// writes to an object, not even to its reference count.
#pragma once

#include <cstring>
#include <string>

#include "alloc/format/walk.h"
#include "alloc/heap/heap.h"
#include "python_hook/holders/object_layout.h"

namespace epochalloc::holders {

Address find_symbol(const char* name);

template <class T = Address>
T field(Address object, ptrdiff_t offset) {
  T value;
  std::memcpy(&value, pointer_to(object + offset), sizeof(T));
  return value;
}

inline Address type_of(Address object) { return field(object, kObjectType); }
inline size_t length_of(Address object) { return field<size_t>(object, kObjectLength); }
inline uint64_t flags_of(Address type) { return field<uint64_t>(type, kTypeFlags); }
inline std::string_view name_of(Address type) { return field<const char*>(type, kTypeName); }

// Written before each walk, and always with the same values.
struct Interpreter {
  const PageMap* map;
  bool (*is_application)(std::string_view file);
  const ObjectLayout* objects;
  const python::FrameLayout* frames;
  Address bytes_type;
  Address code_type;
  Address dict_type;
  Address module_type;
  Address string_type;
  bool has_sound_locals;
  int (*is_initialized)();
  int (*take_gil)();
  void (*release_gil)(int);
  Address (*current)();
  Address (*first_thread)(Address interpreter);
  Address (*next_thread)(Address thread);
  Address (*modules)();
  int (*next_item)(Address dict, ptrdiff_t* position, Address* key, Address* value);
  int (*is_subtype)(Address type, Address base);

  int version() const { return objects->minor_version; }
};
extern constinit Interpreter interpreter;

// False if this is not a build whose layout is known.
bool find_interpreter(const records::WalkRequest& request);

// Calls `visit(key, value)` for each item, until it returns false.
template <class Visit>
void for_each_item(Address dict, Visit visit) {
  Address key = 0;
  Address value = 0;
  for (ptrdiff_t position = 0; interpreter.next_item(dict, &position, &key, &value) != 0;) {
    if (!visit(key, value)) return;
  }
}

inline Address tuple_item(Address tuple, size_t index) {
  return field(tuple + index * sizeof(Address), interpreter.objects->tuple_items);
}

// These accept any object, and treat anything other than an exact str as an empty string.
std::string text_of(Address string);
bool string_equals(Address string, std::string_view ascii);
bool is_identifier(Address string);
bool is_application_file(Address string);

// An interpreter frame, which in 3.10 is a frame object.
class Frame {
 public:
  explicit Frame(Address frame) : frame_(frame) {}
  static Frame innermost_of(Address thread);
  static Frame of_frame_object(Address object);
  // For 3.11 and later. A finished generator keeps its code, but its locals may dangle.
  static Frame of_generator(Address generator);

  explicit operator bool() const { return frame_ != 0; }
  Frame caller() const { return if_readable(field(frame_, interpreter.frames->frame_previous)); }
  // 0 for a frame that is internal to the interpreter and has no code object.
  Address code() const;
  // 0 if it is unbound.
  Address local(size_t index) const;

 private:
  static Frame if_readable(Address frame);

  Address frame_;
};

size_t count_stack_slots(Address code);  // of the value stack, which follows the locals
size_t count_locals(Address code);
Address name_of_local(Address code, size_t index);

}  // namespace epochalloc::holders
