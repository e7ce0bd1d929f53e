// Gets a block in each way there is, frees it on another thread, and prints whose it was. Between
// two preloaded allocators each name goes to the first that has it, and they must not get mixed.
#include <dlfcn.h>
#include <epochalloc/epochalloc.h>
#include <malloc.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <new>
#include <thread>

namespace {

constexpr size_t kSize = 3072;
constexpr size_t kWide = 256;
constexpr std::align_val_t kAlign{kWide};

void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "failed: %s\n", what);
  std::abort();
}

// For names that only a preloaded library has.
template <class Function>
Function* find(const char* name) {
  void* found = dlsym(RTLD_DEFAULT, name);
  require(found != nullptr, name);
  return reinterpret_cast<Function*>(found);
}

void check(const char* name, void* block, size_t alignment, void (*release)(void*)) {
  require(block != nullptr && reinterpret_cast<uintptr_t>(block) % alignment == 0, name);
  require(malloc_usable_size(block) >= kSize, name);
  std::memset(block, 1, kSize);
  const auto domain = find<decltype(epochalloc_domain_of)>("epochalloc_domain_of")(block);
  std::printf("%s: %s\n", name, domain == EPOCHALLOC_DOMAIN_FOREIGN ? "other" : "epochalloc");
  std::thread(release, block).join();
}

void check_malloc() {
  const auto page = static_cast<size_t>(getpagesize());
  void* aligned = nullptr;
  require(posix_memalign(&aligned, kWide, kSize) == 0, "posix_memalign");
  check("posix_memalign", aligned, kWide, free);
  check("calloc", calloc(kSize, 1), 16, free);
  check("realloc", realloc(strdup("text"), kSize), 16, free);
  check("reallocarray", reallocarray(malloc(1), kSize, 1), 16, free);
  check("memalign", memalign(kWide, kSize), kWide, free);
  check("valloc", valloc(kSize), page, free);
  check("pvalloc", pvalloc(kSize), page, free);
  check("cfree", malloc(kSize), 16, find<void(void*)>("cfree"));
  check("free_sized", malloc(kSize), 16,
        [](void* block) { find<void(void*, size_t)>("free_sized")(block, kSize); });
  check("free_aligned_sized", aligned_alloc(kWide, kSize), kWide, [](void* block) {
    find<void(void*, size_t, size_t)>("free_aligned_sized")(block, kWide, kSize);
  });
}

void check_new() {
  check("new", operator new(kSize), 16, [](void* block) { operator delete(block); });
  check("new[]", operator new[](kSize), 16, [](void* block) { operator delete[](block); });
  check("sized", operator new(kSize), 16, [](void* block) { operator delete(block, kSize); });
  check("sized[]", operator new[](kSize), 16, [](void* block) { operator delete[](block, kSize); });
  check("nothrow", operator new(kSize, std::nothrow), 16,
        [](void* block) { operator delete(block, std::nothrow); });
  check("nothrow[]", operator new[](kSize, std::nothrow), 16,
        [](void* block) { operator delete[](block, std::nothrow); });
  check("aligned", operator new(kSize, kAlign), kWide,
        [](void* block) { operator delete(block, kAlign); });
  check("aligned sized[]", operator new[](kSize, kAlign), kWide,
        [](void* block) { operator delete[](block, kSize, kAlign); });
  check("aligned nothrow", operator new(kSize, kAlign, std::nothrow), kWide,
        [](void* block) { operator delete(block, kAlign, std::nothrow); });
  check("aligned nothrow[]", operator new[](kSize, kAlign, std::nothrow), kWide,
        [](void* block) { operator delete[](block, kAlign, std::nothrow); });
}

// Of the other allocators, none has mallinfo2 or malloc_trim, so epochalloc answers for them.
void check_trim() {
  constexpr size_t kCount = 5000;
  constexpr size_t kBytes = 32 << 10;
  void* blocks[kCount];
  for (void*& block : blocks) block = std::memset(malloc(kBytes), 1, kBytes);
  require(mallinfo2().uordblks >= kCount * kBytes, "mallinfo2 counts live blocks");
  for (void* block : blocks) free(block);
  malloc_trim(0);
  long resident_pages = 0;
  FILE* statm = std::fopen("/proc/self/statm", "r");
  require(statm != nullptr && std::fscanf(statm, "%*d %ld", &resident_pages) == 1, "statm");
  std::fclose(statm);
  require(2 * resident_pages * getpagesize() < static_cast<long>(kCount * kBytes), "malloc_trim");
}

}  // namespace

int main() {
  check_malloc();
  check_new();
  check_trim();
}
