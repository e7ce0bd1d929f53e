#include "python_hook/holders/interpreter.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <span>

#include "alloc/diagnosis/text.h"
#include "python_hook/holders/types.h"
#include "python_hook/hooks/careful_reader.h"
#include "python_hook/hooks/utf8.h"

namespace epochalloc::holders {

constinit Interpreter interpreter = {};

namespace {

constexpr size_t kLongestName = 96;
// From 3.14 a frame's references carry flags in these bits, and with both set they are integers.
constexpr Address kReferenceTags = 3;

class String {
 public:
  explicit String(Address object) {
    if (object == 0 || type_of(object) != interpreter.string_type) return;
    const auto state = field<uint32_t>(object, python::kStringState);
    if ((state & python::kStringIsCompact) == 0) return;
    const bool ascii = (state & python::kStringIsAscii) != 0;
    start_ = object + (ascii ? interpreter.frames->ascii_text : interpreter.frames->wide_text);
    width_ = state >> python::kStringKindShift & 7;
    length_ = length_of(object);
  }

  size_t length() const { return length_; }
  uint32_t operator[](size_t index) const {
    uint32_t character = 0;
    std::memcpy(&character, pointer_to(start_ + index * width_), width_);
    return character;
  }
  std::string_view encode(std::span<char> buffer) const {
    char* end = buffer.data();
    for (size_t index = 0; index < length_ && end + 4 <= std::to_address(buffer.end()); ++index) {
      end = python::put_utf8(end, (*this)[index]);
    }
    return {buffer.data(), end};
  }

 private:
  Address start_ = 0;
  size_t width_ = 0;
  size_t length_ = 0;
};

template <class T>
bool resolve(const char* name, T& symbol) {
  const Address found = find_symbol(name);
  std::memcpy(static_cast<void*>(&symbol), &found, sizeof found);
  return found != 0;
}

}  // namespace

Address find_symbol(const char* name) {
  void* symbol = dlsym(RTLD_DEFAULT, name);
  if (symbol == nullptr) dlerror();  // the host's next call must not see our failure
  return address_of(symbol);
}

bool find_interpreter(const records::WalkRequest& request) {
  Interpreter& found = interpreter;
  const char* (*get_version)() = nullptr;
  if (!resolve("Py_GetVersion", get_version)) return false;
  const long minor_version = std::strtol(get_version() + std::strlen("3."), nullptr, 10);
  found.map = request.map;
  found.is_application = request.is_application;
  Types::prepare();
  found.objects = std::ranges::find(kObjectLayouts, minor_version, &ObjectLayout::minor_version);
  found.frames =
      std::ranges::find(python::kFrameLayouts, minor_version, &python::FrameLayout::minor_version);
  // 3.11.0 runs the finalisers of a frame's locals while the frame is still on its thread's stack.
  const Address version = find_symbol("Py_Version");
  found.has_sound_locals = version == 0 || field<uint32_t>(version, 0) >> 8 != 0x030b00;
  // Up to 3.12, a build that traces references has a longer header on every object.
  const bool traces_references = minor_version <= 12 && find_symbol("_Py_ForgetReference") != 0;
  return found.objects != std::end(kObjectLayouts) &&
         found.frames != std::end(python::kFrameLayouts) && !traces_references &&
         resolve("PyBytes_Type", found.bytes_type) && resolve("PyCode_Type", found.code_type) &&
         resolve("PyDict_Type", found.dict_type) && resolve("PyModule_Type", found.module_type) &&
         resolve("PyUnicode_Type", found.string_type) &&
         resolve("Py_IsInitialized", found.is_initialized) &&
         resolve("PyGILState_Ensure", found.take_gil) &&
         resolve("PyGILState_Release", found.release_gil) &&
         resolve("PyInterpreterState_Get", found.current) &&
         resolve("PyInterpreterState_ThreadHead", found.first_thread) &&
         resolve("PyThreadState_Next", found.next_thread) &&
         resolve("PyImport_GetModuleDict", found.modules) &&
         resolve("PyDict_Next", found.next_item) && resolve("PyType_IsSubtype", found.is_subtype);
}

std::string text_of(Address string) {
  char buffer[kLongestName];
  return diagnosis::printable(String(string).encode(buffer));
}

bool string_equals(Address string, std::string_view ascii) {
  char buffer[kLongestName];
  const String text(string);
  return text.length() == ascii.size() && text.encode(buffer) == ascii;
}

bool is_identifier(Address string) {
  const String text(string);
  if (text.length() == 0 || text.length() > kLongestName) return false;
  for (size_t index = 0; index < text.length(); ++index) {
    const uint32_t character = text[index];
    const bool is_letter = character == '_' || character >= 0x80 || (character | 0x20) - 'a' < 26;
    if (!is_letter && (index == 0 || character - '0' >= 10)) return false;
  }
  return true;
}

bool is_application_file(Address string) {
  char buffer[1024];
  const std::string_view file = String(string).encode(buffer);
  return !file.empty() && interpreter.is_application(file);
}

// A thread that ends by pthread_exit leaves its state behind, and its chain of frames passes
// through a stack that has since been unmapped or overwritten.
Frame Frame::if_readable(Address frame) {
  python::CarefulReader memory(*interpreter.map);
  if (!memory.can_read(frame, interpreter.objects->frame_locals)) return Frame(0);
  const Address code = field(frame, interpreter.frames->frame_code) & ~kReferenceTags;
  return Frame(code == 0 || memory.can_read(code + kObjectType, sizeof(Address)) ? frame : 0);
}

Frame Frame::innermost_of(Address thread) {
  const Address frame = field(thread, interpreter.frames->thread_frame);
  const int inner = interpreter.frames->cframe_frame;
  if (inner == python::FrameLayout::kNone) return if_readable(frame);
  return if_readable(python::CarefulReader(*interpreter.map).read(frame, inner));
}

Frame Frame::of_frame_object(Address object) {
  return Frame(interpreter.version() == 10 ? object : field(object, kFrameObjectFrame));
}

Frame Frame::of_generator(Address generator) {
  return Frame(generator + interpreter.objects->generator_frame);
}

Address Frame::code() const {
  const Address code = field(frame_, interpreter.frames->frame_code) & ~kReferenceTags;
  return code != 0 && type_of(code) == interpreter.code_type ? code : 0;
}

Address Frame::local(size_t index) const {
  const Address word = field(frame_ + index * sizeof(Address), interpreter.objects->frame_locals);
  return (word & kReferenceTags) > 1 ? 0 : word & ~kReferenceTags;
}

size_t count_stack_slots(Address code) {
  const int before_first_line = interpreter.frames->code_first_line - 4;
  return field<uint32_t>(code, interpreter.version() == 10 ? kCodeStackSize310 : before_first_line);
}

size_t count_locals(Address code) {
  if (interpreter.version() > 10) return length_of(field(code, kCodeLocalNames));
  size_t count = 0;
  for (const int names : kCodeLocalNames310) count += length_of(field(code, names));
  return count;
}

Address name_of_local(Address code, size_t index) {
  if (interpreter.version() > 10) return tuple_item(field(code, kCodeLocalNames), index);
  for (const int offset : kCodeLocalNames310) {
    const Address names = field(code, offset);
    if (index < length_of(names)) return tuple_item(names, index);
    index -= length_of(names);
  }
  return 0;
}

}  // namespace epochalloc::holders
