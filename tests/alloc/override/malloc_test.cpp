// The malloc family, and operators new and delete.
#include <dlfcn.h>
#include <malloc.h>
#include <unistd.h>

#include "tests/alloc/support/process.h"

namespace epochalloc::test {
namespace {

// Hidden from the compiler, which would reject the call.
size_t opaque(size_t size) {
  asm("" : "+r"(size));
  return size;
}

bool is_ours(void* block) { return epochalloc_domain_of(block) == EPOCHALLOC_DOMAIN_MALLOC; }

template <class Function>
Function* find(const char* name, void* library = RTLD_DEFAULT) {
  return reinterpret_cast<Function*>(dlsym(library, name));
}

void* glibc() { return dlopen("libc.so.6", RTLD_LAZY | RTLD_NOLOAD); }

// Between two preloaded allocators the first wins name by name, so a missing one mixes heaps.
TEST(Override, ExportsEveryName) {
  Strings names = {"malloc",         "free",          "calloc",         "realloc",
                   "reallocarray",   "memalign",      "aligned_alloc",  "posix_memalign",
                   "valloc",         "pvalloc",       "cfree",          "malloc_usable_size",
                   "free_sized",     "mallinfo",      "mallinfo2",      "free_aligned_sized",
                   "malloc_trim",    "__libc_malloc", "__libc_free",    "__libc_calloc",
                   "__libc_realloc", "__libc_valloc", "__libc_pvalloc", "__libc_memalign"};
  for (const std::string aligned : {"", "St11align_val_t"}) {
    for (const char* start : {"_Znwm", "_Znam", "_ZdlPv", "_ZdaPv"}) {
      names.push_back(start + aligned);
      names.push_back(start + aligned + "RKSt9nothrow_t");
    }
    for (const char* sized : {"_ZdlPvm", "_ZdaPvm"}) names.push_back(sized + aligned);
  }
  for (const std::string& name : names) {
    Dl_info info{};
    ASSERT_NE(dladdr(dlsym(RTLD_DEFAULT, name.c_str()), &info), 0) << name;
    EXPECT_THAT(info.dli_fname, testing::HasSubstr("libepochalloc")) << name;
  }
  EXPECT_EQ(epochalloc_serves_malloc(), 1);
}

TEST(Malloc, EveryWayInGivesOurBlocksAndEveryWayOutFreesThem) {
  const auto page = static_cast<size_t>(getpagesize());
  auto* free_sized = find<void(void*, size_t)>("free_sized");
  auto* free_aligned_sized = find<void(void*, size_t, size_t)>("free_aligned_sized");
  const uint64_t before = stats().live_bytes;
  void* posix = nullptr;
  ASSERT_EQ(posix_memalign(&posix, 128, 10), 0);
  const std::pair<void*, size_t> blocks[] = {{malloc(0), 16},
                                             {calloc(0, 0), 16},
                                             {realloc(nullptr, 0), 16},
                                             {reallocarray(nullptr, 3, 5), 16},
                                             {strdup("text"), 16},
                                             {aligned_alloc(64, 10), 64},
                                             {memalign(opaque(48), 10), 64},
                                             {memalign(opaque(0), 10), 16},
                                             {memalign(kMiB, 10), kMiB},
                                             {valloc(10), page},
                                             {pvalloc(1), page},
                                             {posix, 128}};
  for (const auto& [block, alignment] : blocks) {
    EXPECT_TRUE(is_ours(block));
    EXPECT_EQ(opaque(address_of(block)) % alignment, 0U);
    filled(block, malloc_usable_size(block));
  }
  for (const auto& [block, alignment] : blocks) free(block);
  free_sized(malloc(10), 10);
  free_aligned_sized(aligned_alloc(64, 64), 64, 64);
  EXPECT_EQ(realloc(malloc(10), 0), nullptr);
  EXPECT_EQ(stats().live_bytes, before);
}

TEST(Malloc, AcceptsTheAlignmentsThatTheHostsGlibcDoes) {
  using Aligned = void*(size_t, size_t);
  for (const char* name : {"aligned_alloc", "memalign"}) {
    for (const size_t alignment : {0, 1, 3, 8, 24, 100, 4097}) {
      for (const size_t size : {0, 48, 5000}) {
        void* theirs = find<Aligned>(name, glibc())(alignment, size);
        void* ours = find<Aligned>(name)(alignment, size);
        EXPECT_EQ(ours != nullptr, theirs != nullptr) << name << " " << alignment << " " << size;
        EXPECT_EQ(address_of(ours) % std::bit_ceil(alignment), 0U);
        free(theirs);
        free(ours);
      }
    }
  }
}

TEST(Malloc, RefusesOverflowsAndBadAlignments) {
  const size_t huge = opaque(SIZE_MAX);
  const Block block = filled(malloc(100), 100);
  EXPECT_EQ(error_of(malloc(huge)), ENOMEM);
  EXPECT_EQ(error_of(calloc(huge / 4 + 2, 4)), ENOMEM);
  EXPECT_EQ(error_of(realloc(pointer_to(opaque(address_of(block.data))), huge)), ENOMEM);
  EXPECT_EQ(error_of(reallocarray(nullptr, huge / 4 + 2, 4)), ENOMEM);
  EXPECT_EQ(error_of(valloc(huge)), ENOMEM);
  EXPECT_EQ(error_of(pvalloc(huge)), ENOMEM);
  EXPECT_EQ(error_of(aligned_alloc(4096, huge - 100)), ENOMEM);
  EXPECT_EQ(error_of(memalign(huge, 8)), EINVAL);
  EXPECT_TRUE(block.intact());

  void* untouched = block.data;
  for (const size_t bad : {0, 4, 24}) EXPECT_EQ(posix_memalign(&untouched, bad, 8), EINVAL);
  EXPECT_EQ(posix_memalign(&untouched, 64, huge), ENOMEM);
  EXPECT_EQ(untouched, block.data);
  free(block.data);
}

TEST(Malloc, SuccessAndFreeKeepErrno) {
  IN_NEW_PROCESS();
  for (int round = 0; round < 10; ++round) {
    for (const size_t size : {10, 10'000, 10'000'000}) {
      errno = EDOM;
      free(realloc(filled(malloc(size), size).data, 2 * size));
      ASSERT_EQ(errno, EDOM) << size;
    }
  }
}

TEST(Malloc, HandsGlibcsBlocksBackToIt) {
  IN_NEW_PROCESS();
  auto* glibc_malloc = find<void*(size_t)>("malloc", glibc());
  auto* glibc_info = find<struct mallinfo2()>("mallinfo2", glibc());
  const Block block = filled(glibc_malloc(100), 100);
  ASSERT_FALSE(is_ours(block.data));
  void* grown = realloc(block.data, 50'000);
  EXPECT_TRUE(holds_only(grown, block.size, block.byte));
  EXPECT_GE(malloc_usable_size(grown), 50'000U);
  const size_t before = glibc_info().uordblks;
  free(grown);
  EXPECT_LE(glibc_info().uordblks, before - 50'000);
  EXPECT_EQ(dlerror(), nullptr) << "finding glibc's functions left a message for the host";
}

TEST(Malloc, TrimPurgesAndMallinfoAnswers) {
  IN_NEW_PROCESS("EPOCHALLOC_IDLE=1h");
  warm_up();
  const struct mallinfo2 warm = mallinfo2();
  EXPECT_EQ(warm.uordblks, stats().live_bytes);
  // The background thread may still be faulting pages in.
  EXPECT_TRUE(eventually([] { return mallinfo2().keepcost == stats().cached_bytes; }));
  EXPECT_EQ(warm.arena, warm.uordblks + warm.fordblks);
  EXPECT_EQ(malloc_trim(0), 1);
  EXPECT_EQ(stats().cached_bytes, 0U);
}

TEST(Disabled, EveryBlockIsGlibcs) {
  IN_NEW_PROCESS("EPOCHALLOC_DISABLE=1");
  EXPECT_EQ(epochalloc_serves_malloc(), 0);
  auto* glibc_free = find<void(void*)>("free", glibc());
  for (void* block : {malloc(10), calloc(10, 10), realloc(malloc(10), kMiB), valloc(10),
                      aligned_alloc(64, 64), operator new(10)}) {
    EXPECT_FALSE(is_ours(block));
    glibc_free(block);
  }
  EXPECT_EQ(error_of(calloc(opaque(SIZE_MAX / 2 + 2), 2)), ENOMEM);
  auto* glibc_info = find<struct mallinfo2()>("mallinfo2", glibc());
  EXPECT_NEAR(mallinfo2().uordblks, glibc_info().uordblks, 4 * kKiB);
  EXPECT_LT(stats().live_bytes, 4 * kKiB);
}

constexpr std::align_val_t kWide{256};

TEST(New, EveryFormPairsWithItsDelete) {
  const uint64_t before = stats().live_bytes;
  const auto check = [](void* block, size_t alignment = 16) {
    EXPECT_TRUE(is_ours(block));
    EXPECT_EQ(opaque(address_of(block)) % alignment, 0U);
    return block;
  };
  operator delete(check(operator new(0)));
  operator delete[](check(operator new[](10)));
  operator delete(check(operator new(10)), 10);
  operator delete[](check(operator new[](10)), 10);
  operator delete(check(operator new(10, std::nothrow)), std::nothrow);
  operator delete[](check(operator new[](10, std::nothrow)), std::nothrow);
  operator delete(check(operator new(10, kWide), 256), kWide);
  operator delete[](check(operator new[](10, kWide), 256), kWide);
  operator delete(check(operator new(10, kWide), 256), 10, kWide);
  operator delete[](check(operator new[](10, kWide), 256), 10, kWide);
  operator delete(check(operator new(10, kWide, std::nothrow), 256), kWide, std::nothrow);
  operator delete[](check(operator new[](10, kWide, std::nothrow), 256), kWide, std::nothrow);
  EXPECT_EQ(stats().live_bytes, before);
}

void expect_every_form_to_fail() {
  const size_t huge = opaque(SIZE_MAX / 2);
  EXPECT_THROW(is_ours(operator new(huge)), std::bad_alloc);
  EXPECT_THROW(is_ours(operator new[](huge)), std::bad_alloc);
  EXPECT_THROW(is_ours(operator new(huge, kWide)), std::bad_alloc);
  EXPECT_THROW(is_ours(operator new[](huge, kWide)), std::bad_alloc);
  EXPECT_EQ(operator new(huge, std::nothrow), nullptr);
  EXPECT_EQ(operator new[](huge, std::nothrow), nullptr);
  EXPECT_EQ(operator new(huge, kWide, std::nothrow), nullptr);
  EXPECT_EQ(operator new[](huge, kWide, std::nothrow), nullptr);
}

TEST(New, FailureThrowsOrGivesNull) { expect_every_form_to_fail(); }

TEST(New, FailureCallsTheHandlerUntilItGivesUp) {
  static int calls;
  calls = 0;
  std::set_new_handler([] {
    if (++calls % 3 == 0) throw std::bad_alloc();
  });
  expect_every_form_to_fail();
  std::set_new_handler(nullptr);
  EXPECT_EQ(calls, 8 * 3);
}

}  // namespace
}  // namespace epochalloc::test
