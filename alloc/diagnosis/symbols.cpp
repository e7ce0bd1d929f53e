#include "alloc/diagnosis/symbols.h"

#include <cxxabi.h>
#include <elf.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <memory>

#include "alloc/diagnosis/text.h"
#include "alloc/os/descriptor.h"

namespace epochalloc::diagnosis {
namespace {

constexpr std::string_view kSourceSuffixes[] = {".py",  ".pyx", ".c",   ".cc", ".cpp",
                                                ".cxx", ".h",   ".hpp", ".rs"};
constexpr size_t kLargestSourceBytes = 8 * kMiB;
constexpr size_t kLongestText = 200;

// A record may name any path, so this reads only regular files, and only within their size.
class File {
 public:
  explicit File(const std::string& path) {
    struct stat status {};
    if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return;
    descriptor_.emplace(path.c_str(), O_RDONLY | O_NONBLOCK);
    bytes_ = status.st_size;
  }

  template <class T>
  std::vector<T> read(uint64_t offset, uint64_t bytes) const {
    std::vector<T> items(std::min(bytes, minus_or_zero(bytes_, offset)) / sizeof(T));
    const ssize_t got = items.empty() ? 0
                                      : pread(number(), items.data(), items.size() * sizeof(T),
                                              static_cast<off_t>(offset));
    if (got != static_cast<ssize_t>(items.size() * sizeof(T))) items.clear();
    return items;
  }
  std::string string_at(uint64_t offset) const {
    const std::vector text = read<char>(offset, 4096);
    return {text.begin(), std::ranges::find(text, '\0')};
  }
  int number() const { return static_cast<int>(descriptor_->number()); }

 private:
  std::optional<Descriptor> descriptor_;
  uint64_t bytes_ = 0;
};

std::string demangled(const std::string& symbol) {
  const std::unique_ptr<char, decltype(&std::free)> name(
      symbol.starts_with("_Z") ? abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr)
                               : nullptr,
      std::free);
  return (name ? name.get() : symbol).substr(0, kLongestText);
}

// Names each offset that lies within a function. Returns whether the module has a table of lines.
bool name_functions(const File& file, std::map<uint32_t, Location>& offsets) {
  const std::vector header = file.read<Elf64_Ehdr>(0, sizeof(Elf64_Ehdr));
  if (header.empty() || std::memcmp(header[0].e_ident, ELFMAG, SELFMAG) != 0) return false;
  const std::vector sections =
      file.read<Elf64_Shdr>(header[0].e_shoff, header[0].e_shnum * sizeof(Elf64_Shdr));
  bool has_lines = false;
  for (const Elf64_Shdr& section : sections) {
    if (std::max<size_t>(header[0].e_shstrndx, section.sh_link) >= sections.size()) continue;
    has_lines |=
        file.string_at(sections[header[0].e_shstrndx].sh_offset + section.sh_name) == ".debug_line";
    if (section.sh_type != SHT_SYMTAB && section.sh_type != SHT_DYNSYM) continue;
    for (const Elf64_Sym& symbol : file.read<Elf64_Sym>(section.sh_offset, section.sh_size)) {
      if (ELF64_ST_TYPE(symbol.st_info) != STT_FUNC) continue;
      for (auto entry = offsets.lower_bound(symbol.st_value);
           entry != offsets.end() && entry->first - symbol.st_value < symbol.st_size; ++entry) {
        entry->second.symbol = file.string_at(sections[section.sh_link].sh_offset + symbol.st_name);
        entry->second.function = demangled(entry->second.symbol);
      }
    }
  }
  return has_lines;
}

// The command holds only numbers, so no text of the record's reaches the shell.
void find_lines(const File& file, std::map<uint32_t, Location>& offsets) {
  std::string command = say("timeout 30 addr2line 2>/dev/null -e /proc/{}/fd/{}",
                            {std::to_string(getpid()), std::to_string(file.number())});
  for (const auto& entry : offsets) command += ' ' + hex_text(entry.first);
  // NOLINTNEXTLINE(bugprone-command-processor)
  const std::unique_ptr<FILE, int (*)(FILE*)> answers(popen(command.c_str(), "re"), pclose);
  char answer[8192];
  for (auto& [offset, location] : offsets) {
    if (!answers || std::fgets(answer, sizeof answer, answers.get()) == nullptr) return;
    const char* colon = std::strrchr(answer, ':');
    location.line = colon != nullptr ? std::strtoul(colon + 1, nullptr, 10) : 0;
    if (location.line != 0) location.file.assign(answer, colon - answer);
  }
}

}  // namespace

// Reading a module is slow, so the first frame that needs it has all the record's frames looked up.
const Location& Symbols::locate(const Place& place, const Frame& frame, bool with_lines) {
  const std::string module(place.text(frame.file));
  Offsets& known = modules_[with_lines ? 1 : 0][place.process->root + module];
  if (!known.contains(frame.position)) {
    Offsets offsets;
    for (StackId id = 0; id < kMostStacks; ++id) {
      for (const Frame& other : Place{place.process, id}.frames()) {
        if (other.file == frame.file && !known.contains(other.position)) {
          offsets[other.position].file = module + "+0x" + hex_text(other.position);
        }
      }
    }
    const File file(depth_ == Depth::kNone ? "" : place.process->root + module);
    if (name_functions(file, offsets) && with_lines) find_lines(file, offsets);
    known.merge(offsets);
  }
  return known[frame.position];
}

std::vector<Location> Symbols::stack_of(const Place& place, bool in_full) {
  // Under a Python line, the native module and function say enough.
  const bool with_lines = in_full && depth_ == Depth::kLines && place.stack().native != 0;
  std::vector<Location> stack;
  for (const Frame& frame : place.frames()) {
    stack.push_back(frame.is_native()
                        ? locate(place, frame, with_lines)
                        : Location{std::string(place.text(frame.file)), frame.position,
                                   std::string(place.text(frame.function))});
  }
  if (stack.empty()) stack.push_back({place.id == kImportStack ? "(imports)" : "(unknown)"});
  return stack;
}

std::string Symbols::source_of(const Place& place, const Location& location) const {
  const auto ends_name = [&](std::string_view suffix) { return location.file.ends_with(suffix); };
  if (depth_ == Depth::kNone || location.line == 0 ||
      std::ranges::none_of(kSourceSuffixes, ends_name))
    return "";
  const std::vector text =
      File(place.process->root + location.file).read<char>(0, kLargestSourceBytes);
  std::string_view rest(text.data(), text.size());
  for (uint32_t line = 1; line < location.line && !rest.empty(); ++line) {
    rest.remove_prefix(std::min(rest.find('\n'), rest.size() - 1) + 1);
  }
  rest.remove_prefix(std::min(rest.find_first_not_of(" \t"), rest.size()));
  return std::string(rest.substr(0, std::min(rest.find_first_of("\r\n"), kLongestText)));
}

}  // namespace epochalloc::diagnosis
