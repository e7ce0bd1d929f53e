// Reads the calling thread's Python frames from inside an allocation. The thread may not hold the
// GIL, a frame may be half built or half cleared, and finalisation may have freed its thread state.
// So this calls nothing of CPython's but one read of thread-local storage, writes to no object, and
// trusts no pointer: each is probed, and each object's type checked. Only the thread itself changes
// its frames, so a sound chain stays sound for the length of the walk.
#include "python_hook/hooks/frames.h"

#include <dlfcn.h>

#include "alloc/api/observer.h"
#include "python_hook/hooks/careful_reader.h"
#include "python_hook/hooks/frame_layout.h"
#include "python_hook/hooks/line_table.h"

namespace epochalloc::python {
namespace {

using profile::CallStack;

constexpr int kMostSteps = 64;
constexpr size_t kLongestString = 4096;
constexpr size_t kLongestLineTable = 256 * kKiB;

// These allocate on their callers' behalf, so the line to show is the caller's.
constexpr std::string_view kLibraryPackages[] = {
    "torch/", "numpy/", "pandas/",      "scipy/",   "pyarrow/", "PIL/",
    "zmq/",   "dill/",  "cloudpickle/", "msgpack/", "msgspec/", "epochalloc/"};

// Written before the reader is registered.
struct Interpreter {
  const FrameLayout* layout;
  Address (*this_thread)();
  Address code_type;
  Address string_type;
  Address bytes_type;
};
constinit Interpreter interpreter = {};

bool is_library(std::string_view file) {
  constexpr std::string_view kPackages = "-packages/";
  const size_t packages = file.rfind(kPackages);
  if (packages == std::string_view::npos) {
    return file.starts_with("<frozen ") || file.find("/python3.") != std::string_view::npos;
  }
  file.remove_prefix(packages + kPackages.size());
  return std::ranges::any_of(kLibraryPackages,
                             [&](std::string_view name) { return file.starts_with(name); });
}

// Returns the end of what it wrote, which is at most four bytes.
char* put_utf8(char* out, uint32_t character) {
  // Python stands these in for the bytes of a path that are not UTF-8.
  if (character < 0x80 || (character >= 0xdc80 && character <= 0xdcff)) {
    *out++ = static_cast<char>(character);
    return out;
  }
  const int more = character < 0x800 ? 1 : (character < 0x10000 ? 2 : 3);
  *out++ = static_cast<char>(0xff80 >> more | character >> 6 * more);
  for (int index = more; index-- > 0;) {
    *out++ = static_cast<char>(0x80 | (character >> 6 * index & 63));
  }
  return out;
}

class Walk {
 public:
  explicit Walk(CallStack& stack) : stack_(stack) {}

  void run(bool detect_imports) {
    Address frame = memory_.read(interpreter.this_thread(), layout_.thread_frame);
    if (layout_.cframe_frame != FrameLayout::kNone) {
      frame = memory_.read(frame, layout_.cframe_frame);
    }
    for (int step = 0; step < kMostSteps && frame != 0; ++step) {
      visit(frame, detect_imports);
      if (stack_.importing || (!detect_imports && !stack_.has_room(false))) return;
      frame = memory_.read(frame, layout_.frame_previous);
    }
  }

 private:
  void visit(Address frame, bool detect_imports) {
    // From 3.14 the reference carries flags in its low bits.
    const Address code = round_down(memory_.read(frame, layout_.frame_code), sizeof(Address));
    if (memory_.read(code, kObjectType) != interpreter.code_type) return;
    const std::string_view file = text_of(memory_.read(code, layout_.code_file));
    if (detect_imports && file.starts_with("<frozen importlib.")) stack_.importing = true;
    // The interpreter's own trampolines are no part of the program.
    if (file.empty() || file == "<shim>" || file == "__init__" || !stack_.has_room(false)) return;
    const bool in_library = is_library(file);
    if (!stack_.has_room(in_library)) return;
    stack_.add({file, text_of(memory_.read(code, layout_.code_name)), line_of(frame, code)},
               in_library);
  }

  uint32_t line_of(Address frame, Address code) {
    const int first_line = memory_.read<int>(code, layout_.code_first_line);
    const Address table = memory_.read(code, layout_.code_line_table);
    const auto length = std::min(memory_.read<size_t>(table, kObjectLength), kLongestLineTable);
    const bool indexed = layout_.code_instructions == FrameLayout::kNone;
    const auto instruction =
        indexed ? int64_t{memory_.read<int>(frame, layout_.frame_instruction)}
                : static_cast<int64_t>(memory_.read(frame, layout_.frame_instruction) - code -
                                       layout_.code_instructions) >>
                      1;
    if (instruction < 0 || memory_.read(table, kObjectType) != interpreter.bytes_type ||
        !memory_.can_read(table + kBytesContents, length)) {
      return static_cast<uint32_t>(first_line);
    }
    const std::span entries(pointer_to<const uint8_t>(table + kBytesContents), length);
    const auto decode = indexed ? line_in_table_310 : line_in_table;
    return static_cast<uint32_t>(decode(entries, first_line, static_cast<size_t>(instruction)));
  }

  std::string_view text_of(Address string) {
    const auto length = memory_.read<size_t>(string, kObjectLength);
    const auto state = memory_.read<uint32_t>(string, kStringState);
    if (memory_.read(string, kObjectType) != interpreter.string_type || length > kLongestString ||
        (state & kStringIsCompact) == 0) {
      return {};
    }
    const bool ascii = (state & kStringIsAscii) != 0;
    const size_t width = state >> kStringKindShift & 7;
    const Address start = string + (ascii ? layout_.ascii_text : layout_.wide_text);
    if (width == 0 || width > 4 || !memory_.can_read(start, length * width)) return {};
    if (ascii) return {pointer_to<const char>(start), length};
    if (string != last_wide_) last_encoded_ = encode(start, length, width);
    last_wide_ = string;
    return last_encoded_;
  }

  std::string_view encode(Address start, size_t length, size_t width) {
    char* const first = scratch_;
    for (size_t index = 0; index < length; ++index) {
      if (std::end(stack_.scratch) - scratch_ < 4) return "?";
      uint32_t character = 0;
      std::memcpy(&character, pointer_to(start + index * width), width);
      scratch_ = put_utf8(scratch_, character);
    }
    return {first, scratch_};
  }

  CallStack& stack_;
  const FrameLayout& layout_ = *interpreter.layout;
  CarefulReader memory_;
  char* scratch_ = stack_.scratch;
  Address last_wide_ = 0;  // neighbouring frames often share a file
  std::string_view last_encoded_;
};

Address find(const char* name) {
  void* symbol = dlsym(RTLD_DEFAULT, name);
  // The host's next dlerror() must not see our failure.
  if (symbol == nullptr) dlerror();
  return address_of(symbol);
}

// A host may dlclose its libpython, and the reader would go on calling into it.
void keep_loaded(Address symbol) {
  Dl_info library{};
  if (dladdr(pointer_to(symbol), &library) == 0 ||
      std::strstr(library.dli_fname, "libpython") == nullptr) {
    return;
  }
  if (dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD) == nullptr) dlerror();
}

}  // namespace

void register_frame_reader(const CPython& python) {
  static constinit std::atomic<bool> tried{false};
  const FrameLayout* layout =
      std::ranges::find(kFrameLayouts, python.minor_version(), &FrameLayout::minor_version);
  if (layout == std::end(kFrameLayouts) || python.is_free_threaded() || tried.exchange(true))
    return;

  const Address this_thread = find("PyGILState_GetThisThreadState");
  interpreter = {layout, reinterpret_cast<Address (*)()>(this_thread), find("PyCode_Type"),
                 find("PyUnicode_Type"), find("PyBytes_Type")};
  if (this_thread == 0 || interpreter.code_type == 0 || interpreter.string_type == 0 ||
      interpreter.bytes_type == 0) {
    return;
  }
  if (python.is_initialized()) keep_loaded(this_thread);
  process::set_frame_reader(
      [](CallStack& stack, bool detect_imports) { Walk(stack).run(detect_imports); });
}

}  // namespace epochalloc::python
