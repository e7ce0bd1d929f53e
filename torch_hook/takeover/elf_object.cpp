#include "torch_hook/takeover/elf_object.h"

#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>

namespace epochalloc::takeover {
namespace {

// Whether a relocation stores a symbol's plain address.
constexpr bool stores_address([[maybe_unused]] uint64_t type) {
#if defined(__x86_64__)
  return type == R_X86_64_JUMP_SLOT || type == R_X86_64_GLOB_DAT || type == R_X86_64_64;
#elif defined(__aarch64__)
  return type == R_AARCH64_JUMP_SLOT || type == R_AARCH64_GLOB_DAT || type == R_AARCH64_ABS64;
#else
  return false;
#endif
}

uintptr_t page_bytes() { return static_cast<uintptr_t>(getpagesize()); }
uintptr_t page_of(uintptr_t address) { return address & ~(page_bytes() - 1); }

// Keeps one thread from protecting a page again while another is about to write to it. It holds
// the owner's process id, so a forked child can take it from a thread that it did not inherit.
class ProtectionLock {
 public:
  ProtectionLock() {
    const pid_t self = getpid();
    while (owner_.exchange(self, std::memory_order_acquire) == self) sched_yield();
  }
  ProtectionLock(const ProtectionLock&) = delete;
  ProtectionLock& operator=(const ProtectionLock&) = delete;
  ~ProtectionLock() { owner_.store(0, std::memory_order_release); }

 private:
  static inline constinit std::atomic<pid_t> owner_{0};
};

}  // namespace

ElfObject::ElfObject(const dl_phdr_info& info)
    : base_(info.dlpi_addr), segments_(info.dlpi_phdr, info.dlpi_phnum) {
  const auto dynamic = std::ranges::find(segments_, PT_DYNAMIC, &Elf64_Phdr::p_type);
  if (dynamic == segments_.end()) return;

  const auto value = [&](Elf64_Sxword tag) -> uintptr_t {
    const auto* entry = reinterpret_cast<const Elf64_Dyn*>(base_ + dynamic->p_vaddr);
    while (entry->d_tag != DT_NULL && entry->d_tag != tag) ++entry;
    return entry->d_tag == tag ? entry->d_un.d_val : 0;
  };
  // The loader makes these absolute only where the dynamic section is writable.
  const auto table = [&](Elf64_Sxword tag) {
    const uintptr_t address = value(tag);
    return reinterpret_cast<const void*>(address != 0 && address < base_ ? base_ + address
                                                                         : address);
  };
  const auto relocations = [&](Elf64_Sxword start, Elf64_Sxword bytes) {
    const auto* first = static_cast<const Elf64_Rela*>(table(start));
    return first ? Relocations(first, value(bytes) / sizeof *first) : Relocations();
  };

  symbols_ = static_cast<const Elf64_Sym*>(table(DT_SYMTAB));
  names_ = static_cast<const char*>(table(DT_STRTAB));
  if (!symbols_ || !names_) return;
  gnu_hash_ = static_cast<const uint32_t*>(table(DT_GNU_HASH));
  sysv_hash_ = static_cast<const uint32_t*>(table(DT_HASH));
  const Relocations data = relocations(DT_RELA, DT_RELASZ);
  relocations_[0] = data.subspan(std::min<size_t>(value(DT_RELACOUNT), data.size()));
  if (value(DT_PLTREL) == DT_RELA) relocations_[1] = relocations(DT_JMPREL, DT_PLTRELSZ);
}

bool ElfObject::contains(const void* address) const {
  return protection_at(reinterpret_cast<uintptr_t>(address)) != PROT_NONE;
}

void* ElfObject::definition(const char* name) const {
  const Elf64_Sym* symbol = find_symbol(name);
  if (!symbol) return nullptr;
  return reinterpret_cast<void*>(base_ + __atomic_load_n(&symbol->st_value, __ATOMIC_ACQUIRE));
}

bool ElfObject::imports(const char* name) const {
  for (const Relocations table : relocations_) {
    for (const Elf64_Rela& relocation : table) {
      if (fills_slot(relocation, name)) return true;
    }
  }
  return false;
}

bool ElfObject::redirect_imports(const char* name, void* target) const {
  for (const Relocations table : relocations_) {
    for (const Elf64_Rela& relocation : table) {
      if (fills_slot(relocation, name) &&
          !overwrite(base_ + relocation.r_offset, reinterpret_cast<uintptr_t>(target)))
        return false;
    }
  }
  return true;
}

bool ElfObject::redirect_definition(const char* name, void* target) const {
  // The loader adds the base to a symbol's value, and the sum wraps, so any target can be named.
  const Elf64_Sym* symbol = find_symbol(name);
  return symbol && overwrite(reinterpret_cast<uintptr_t>(&symbol->st_value),
                             reinterpret_cast<uintptr_t>(target) - base_);
}

const Elf64_Sym* ElfObject::find_symbol(const char* name) const {
  if (gnu_hash_) return find_by_gnu_hash(name);
  // The SysV hash table is rare, so it is used only for its symbol count, in a linear search.
  for (const Elf64_Sym& symbol : std::span(symbols_, sysv_hash_ ? sysv_hash_[1] : 0)) {
    if (defines(symbol, name)) return &symbol;
  }
  return nullptr;
}

const Elf64_Sym* ElfObject::find_by_gnu_hash(const char* name) const {
  const uint32_t bucket_count = gnu_hash_[0];
  const uint32_t first_hashed = gnu_hash_[1];
  const size_t filter_words = gnu_hash_[2];
  if (bucket_count == 0) return nullptr;
  const uint32_t* buckets = gnu_hash_ + 4 + 2 * filter_words;
  const uint32_t* chain = buckets + bucket_count;

  uint32_t hash = 5381;
  for (const char* c = name; *c != '\0'; ++c) hash = hash * 33 + static_cast<unsigned char>(*c);
  uint32_t index = buckets[hash % bucket_count];
  if (index == 0 || index < first_hashed) return nullptr;
  for (;; ++index) {
    if (defines(symbols_[index], name)) return &symbols_[index];
    const bool ends_chain = (chain[index - first_hashed] & 1) != 0;
    if (ends_chain) return nullptr;
  }
}

bool ElfObject::defines(const Elf64_Sym& symbol, const char* name) const {
  return symbol.st_shndx != SHN_UNDEF && std::strcmp(names_ + symbol.st_name, name) == 0;
}

bool ElfObject::fills_slot(const Elf64_Rela& relocation, const char* name) const {
  return stores_address(ELF64_R_TYPE(relocation.r_info)) && relocation.r_addend == 0 &&
         std::strcmp(names_ + symbols_[ELF64_R_SYM(relocation.r_info)].st_name, name) == 0;
}

int ElfObject::protection_at(uintptr_t address) const {
  int protection = PROT_NONE;
  for (const Elf64_Phdr& segment : segments_) {
    const uintptr_t start = base_ + segment.p_vaddr;
    const uintptr_t end = start + segment.p_memsz;
    // As in the loader, both ends of the read-only-after-relocation range round down.
    if (segment.p_type == PT_GNU_RELRO && address >= page_of(start) && address < page_of(end))
      return PROT_READ;
    if (segment.p_type == PT_LOAD && address >= start && address < end) {
      protection = PROT_READ | (segment.p_flags & PF_W ? PROT_WRITE : 0) |
                   (segment.p_flags & PF_X ? PROT_EXEC : 0);
    }
  }
  return protection;
}

bool ElfObject::overwrite(uintptr_t address, uintptr_t value) const {
  auto* word = reinterpret_cast<uintptr_t*>(address);
  if (address % alignof(uintptr_t) != 0) return false;
  if (__atomic_load_n(word, __ATOMIC_RELAXED) == value) return true;

  const int protection = protection_at(address);
  const bool read_only = (protection & PROT_WRITE) == 0;
  void* page = reinterpret_cast<void*>(page_of(address));
  const ProtectionLock lock;
  // Code that shares the page stays executable, since other threads may be running it.
  if (read_only && mprotect(page, page_bytes(), protection | PROT_WRITE) != 0) return false;
  __atomic_store_n(word, value, __ATOMIC_RELEASE);
  if (read_only) mprotect(page, page_bytes(), protection);
  return true;
}

}  // namespace epochalloc::takeover
