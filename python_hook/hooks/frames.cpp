// Reads the calling thread's Python frames from inside an allocation. The thread may not hold the
// GIL, a frame may be half built or half cleared, and finalisation may have freed its thread state.
// So this calls nothing of CPython's but one read of thread-local storage, writes to no object, and
// trusts no pointer: each is probed, and each object's type checked. Only the thread itself changes
// its frames, so a sound chain stays sound for the length of the walk.
#include "python_hook/hooks/frames.h"

#include <dlfcn.h>

#include "alloc/process/entry.h"
#include "alloc/process/holders.h"
#include "alloc/process/observer.h"
#include "python_hook/hooks/careful_reader.h"
#include "python_hook/hooks/frame_layout.h"
#include "python_hook/hooks/line_table.h"
#include "python_hook/hooks/source_files.h"
#include "python_hook/hooks/utf8.h"

namespace epochalloc::python {
namespace {

using records::CallStack;

// Far beyond the default recursion limit; it only ends a chain that is not sound.
constexpr int kMostSteps = 1 << 16;
// So many of the innermost frames are searched for an import, and for a site's callers.
constexpr int kNearSteps = 64;
// However deep the libraries' calls go, there stays room for the site and its callers.
constexpr size_t kMostInnerFrames = records::kMostFrames - 4;
constexpr size_t kLongestString = 4096;
constexpr size_t kLongestLineTable = 256 * kKiB;

// Written before the reader is registered.
struct Interpreter {
  const FrameLayout* layout;
  Address (*this_thread)();
  Address code_type;
  Address string_type;
  Address bytes_type;
};
constinit Interpreter interpreter = {};

class Walk {
 public:
  explicit Walk(CallStack& stack) : stack_(stack) {}

  void run(bool detect_imports) {
    Address innermost = memory_.read(interpreter.this_thread(), layout_.thread_frame);
    if (layout_.cframe_frame != FrameLayout::kNone) {
      innermost = memory_.read(innermost, layout_.cframe_frame);
    }
    const Address site = find_site(innermost, detect_imports);
    if (stack_.importing) return;
    add_frames(innermost, site, site != 0 ? kMostInnerFrames : records::kMostFrames);
    if (site == 0) return;
    stack_.site = stack_.depth;
    add_frames(site, 0, records::kMostFrames);
    if (stack_.site == stack_.depth) stack_.site = 0;
  }

 private:
  Address caller_of(Address frame) { return memory_.read(frame, layout_.frame_previous); }

  // From 3.14 the reference carries flags in its low bits.
  Address code_of(Address frame) {
    return round_down(memory_.read(frame, layout_.frame_code), sizeof(Address));
  }

  // Empty for the interpreter's own trampolines, which are no part of the program.
  std::string_view file_of(Address frame) {
    const Address code = code_of(frame);
    if (memory_.read(code, kObjectType) != interpreter.code_type) return {};
    const std::string_view file = text_of(memory_.read(code, layout_.code_file));
    return file == "<shim>" || file == "__init__" ? std::string_view() : file;
  }

  // The application's innermost frame; failing that, the innermost that is no general library's.
  Address find_site(Address frame, bool detect_imports) {
    Address site = 0;
    bool is_applications = false;
    const char* last_file = nullptr;
    for (int step = 0; step < kMostSteps && frame != 0; ++step, frame = caller_of(frame)) {
      const bool looks_for_import = detect_imports && step < kNearSteps;
      if (is_applications && !looks_for_import) break;
      forget_texts();
      const std::string_view file = file_of(frame);
      if (file.empty() || (file.data() == last_file && last_wide_ == 0)) continue;
      last_file = file.data();
      if (looks_for_import && file.starts_with("<frozen importlib.")) {
        stack_.importing = true;
        break;
      }
      const Origin origin = is_applications ? Origin::kGeneralLibrary : origin_of(file);
      is_applications |= origin == Origin::kApplication;
      if (origin == Origin::kApplication || (site == 0 && origin != Origin::kGeneralLibrary)) {
        site = frame;
      }
    }
    forget_texts();
    return site;
  }

  void add_frames(Address frame, Address end, size_t most_depth) {
    for (int step = 0; step < kNearSteps && frame != 0 && frame != end && stack_.depth < most_depth;
         ++step, frame = caller_of(frame)) {
      const std::string_view file = file_of(frame);
      if (file.empty()) continue;
      const Address code = code_of(frame);
      stack_.frames[stack_.depth++] = {file, text_of(memory_.read(code, layout_.code_name)),
                                       line_of(frame, code)};
    }
  }

  void forget_texts() {
    scratch_ = stack_.scratch;
    last_wide_ = 0;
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
  CarefulReader memory_{process::tables.map};
  char* scratch_ = stack_.scratch;
  Address last_wide_ = 0;  // neighbouring frames often share a file
  std::string_view last_encoded_;
};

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
  if (tried.exchange(true)) return;
  process::holders::refuse(python.is_free_threaded() ? records::WalkObstacle::kFreeThreaded
                                                     : records::WalkObstacle::kUnknownBuild);
  if (layout == std::end(kFrameLayouts) || python.is_free_threaded()) return;

  const Address this_thread = find_symbol("PyGILState_GetThisThreadState");
  interpreter = {layout, reinterpret_cast<Address (*)()>(this_thread), find_symbol("PyCode_Type"),
                 find_symbol("PyUnicode_Type"), find_symbol("PyBytes_Type")};
  if (this_thread == 0 || interpreter.code_type == 0 || interpreter.string_type == 0 ||
      interpreter.bytes_type == 0) {
    return;
  }
  if (python.is_initialized()) keep_loaded(this_thread);
  process::set_frame_reader(
      [](CallStack& stack, bool detect_imports) { Walk(stack).run(detect_imports); }, this_thread);
  process::holders::offer(
      [](std::string_view file) { return origin_of(file) >= Origin::kGenerated; });
}

}  // namespace epochalloc::python
