#include "alloc/compat/other_malloc.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdint>

#include "alloc/base/layout.h"

namespace epochalloc {
namespace {

// The library that serves malloc. find() ignores symbols of any other allocator that is loaded.
class Owner {
 public:
  // Not found through malloc, since a program that takes malloc's address appears to define it.
  Owner() : base_(base_of(dlsym(RTLD_DEFAULT, "malloc_usable_size"))) {}

  template <class Function>
  bool find(Function*& function, const char* name) const {
    void* found = dlsym(RTLD_DEFAULT, name);
    function =
        base_ != nullptr && base_of(found) == base_ ? reinterpret_cast<Function*>(found) : nullptr;
    return function != nullptr;
  }

 private:
  static void* base_of(void* symbol) {
    Dl_info info{};
    return symbol != nullptr && dladdr(symbol, &info) != 0 ? info.dli_fbase : nullptr;
  }

  void* base_;
};

class Glibc final : public OtherMalloc {
 public:
  bool bind(const Owner& owner) {
    return owner.find(trim_, "malloc_trim") &&
           (owner.find(wide_info_, "mallinfo2") || owner.find(narrow_info_, "mallinfo"));
  }

  OtherFigures figures() override {
    return wide_info_ != nullptr ? figures_of(wide_info_()) : figures_of(narrow_info_());
  }
  void purge() override { trim_(0); }

 private:
  // struct mallinfo2, or before glibc 2.33 struct mallinfo, whose 32-bit fields wrap at 4 GiB.
  template <class Number>
  struct Info {
    Number arena, ordblks, smblks, hblks, hblkhd, usmblks, fsmblks, uordblks, fordblks, keepcost;
  };

  template <class Number>
  static OtherFigures figures_of(const Info<Number>& info) {
    return {size_t{info.uordblks} + info.hblkhd, info.fordblks, FreeIncludes::kReleasedPages};
  }

  int (*trim_)(size_t) = nullptr;
  Info<size_t> (*wide_info_)() = nullptr;
  Info<unsigned> (*narrow_info_)() = nullptr;
};

// In the names below, arena 4096 is MALLCTL_ARENAS_ALL.
class Jemalloc final : public OtherMalloc {
 public:
  bool bind(const Owner& owner) { return owner.find(control_, "mallctl"); }

  OtherFigures figures() override {
    uint64_t refresh = 1;
    control_("epoch", nullptr, nullptr, &refresh, sizeof refresh);
    return {read("stats.allocated"),
            (read("stats.arenas.4096.pdirty") + read("stats.arenas.4096.pmuzzy")) *
                read("arenas.page")};
  }
  void purge() override {
    control_("thread.tcache.flush", nullptr, nullptr, nullptr, 0);
    control_("arena.4096.purge", nullptr, nullptr, nullptr, 0);
  }

 private:
  size_t read(const char* name) const {
    size_t value = 0;
    size_t size = sizeof value;
    return control_(name, &value, &size, nullptr, 0) == 0 ? value : 0;
  }

  int (*control_)(const char*, void*, size_t*, void*, size_t) = nullptr;
};

class Tcmalloc final : public OtherMalloc {
 public:
  bool bind(const Owner& owner) {
    return owner.find(property_, "MallocExtension_GetNumericProperty") &&
           owner.find(release_, "MallocExtension_ReleaseFreeMemory");
  }

  OtherFigures figures() override {
    OtherFigures figures;
    property_("generic.current_allocated_bytes", &figures.live_bytes);
    property_("tcmalloc.pageheap_free_bytes", &figures.free_bytes);
    return figures;
  }
  void purge() override { release_(); }

 private:
  int (*property_)(const char*, size_t*) = nullptr;
  void (*release_)() = nullptr;
};

// mimalloc's release builds do not count live bytes, and a thread may walk only its own heap. So
// the live figure covers one heap: the largest among those of the threads that called figures().
class Mimalloc final : public OtherMalloc {
 public:
  bool bind(const Owner& owner) {
    return owner.find(collect_, "mi_collect") && owner.find(own_heap_, "mi_heap_get_backing") &&
           owner.find(visit_, "mi_heap_visit_blocks") && owner.find(info_, "mi_process_info");
  }

  OtherFigures figures() override {
    const void* heap = own_heap_();
    size_t live_bytes = 0;
    visit_(heap, false, add_area, &live_bytes);
    if (heap == largest_heap_ || live_bytes > live_bytes_) {
      largest_heap_ = heap;
      live_bytes_ = live_bytes;
    }
    size_t committed = 0;
    info_(nullptr, nullptr, nullptr, nullptr, nullptr, &committed, nullptr, nullptr);
    return {live_bytes_, minus_or_zero(committed, live_bytes_), FreeIncludes::kUntouchedPages};
  }
  void purge() override { collect_(true); }

 private:
  struct Area {
    void* blocks;
    size_t reserved_bytes;
    size_t committed_bytes;
    size_t used_blocks;
    size_t block_bytes;
  };
  using Visitor = bool(const void*, const Area*, void*, size_t, void*);

  static bool add_area(const void* /*heap*/, const Area* area, void* /*block*/, size_t /*bytes*/,
                       void* sum) {
    *static_cast<size_t*>(sum) +=
        std::min(area->used_blocks * area->block_bytes, area->reserved_bytes);
    return true;
  }

  void (*collect_)(bool) = nullptr;
  void* (*own_heap_)() = nullptr;
  bool (*visit_)(const void*, bool, Visitor*, void*) = nullptr;
  void (*info_)(size_t*, size_t*, size_t*, size_t*, size_t*, size_t*, size_t*, size_t*) = nullptr;
  const void* largest_heap_ = nullptr;
  size_t live_bytes_ = 0;
};

constinit Glibc glibc;
constinit Jemalloc jemalloc;
constinit Tcmalloc tcmalloc;
constinit Mimalloc mimalloc;

OtherMalloc* bind_to(const Owner& owner) {
  if (jemalloc.bind(owner)) return &jemalloc;
  if (tcmalloc.bind(owner)) return &tcmalloc;
  if (mimalloc.bind(owner)) return &mimalloc;
  return glibc.bind(owner) ? &glibc : nullptr;
}

}  // namespace

OtherMalloc* find_other_malloc() {
  OtherMalloc* found = bind_to(Owner());
  dlerror();  // clear the error from failed lookups, so that the program does not see it
  return found;
}

}  // namespace epochalloc
