// A loaded ELF object: reads its dynamic tables and redirects its symbols. Allocates nothing.
#pragma once

#include <link.h>

#include <cstddef>
#include <cstdint>
#include <span>

namespace epochalloc::takeover {

class ElfObject {
 public:
  ElfObject() = default;
  explicit ElfObject(const dl_phdr_info& info);

  uintptr_t base() const { return base_; }
  bool contains(const void* address) const;

  // The address of the object's own definition of `name`, or null.
  void* definition(const char* name) const;

  // Whether the object reaches `name` through a slot that the dynamic linker fills.
  bool imports(const char* name) const;

  // These two need an object that is relocated and cannot be unloaded meanwhile. They return false
  // if the kernel refuses to make a page writable.
  bool redirect_imports(const char* name, void* target) const;
  // Makes the dynamic linker resolve `name` to `target` from now on, for any object.
  bool redirect_definition(const char* name, void* target) const;

 private:
  using Relocations = std::span<const Elf64_Rela>;

  const Elf64_Sym* find_symbol(const char* name) const;
  const Elf64_Sym* find_by_gnu_hash(const char* name) const;
  bool defines(const Elf64_Sym& symbol, const char* name) const;
  bool fills_slot(const Elf64_Rela& relocation, const char* name) const;
  int protection_at(uintptr_t address) const;
  bool overwrite(uintptr_t address, uintptr_t value) const;

  uintptr_t base_ = 0;
  std::span<const Elf64_Phdr> segments_;
  const Elf64_Sym* symbols_ = nullptr;
  const char* names_ = nullptr;
  const uint32_t* gnu_hash_ = nullptr;
  const uint32_t* sysv_hash_ = nullptr;
  Relocations relocations_[2];  // of data, without the leading relative ones; and of the PLT
};

// Calls `visit(info)` for each loaded object until it returns false. The loader's list is locked
// meanwhile, so `visit` must not call dlopen or dlsym.
template <typename Visit>
void for_each_object(Visit visit) {
  dl_iterate_phdr([](dl_phdr_info* info, size_t,
                     void* context) { return (*static_cast<Visit*>(context))(*info) ? 0 : 1; },
                  &visit);
}

}  // namespace epochalloc::takeover
