// Replaces only the plain operators, with blocks that free() could not take.
#include <cstdio>
#include <cstdlib>
#include <new>

namespace {

constexpr size_t kHeaderBytes = 16;
int news = 0;
int deletes = 0;

}  // namespace

#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wsized-deallocation"
#endif

[[gnu::noinline]] void* operator new(size_t size) {
  if (size > 1000) throw std::bad_alloc();
  ++news;
  auto* header = static_cast<char*>(std::malloc(kHeaderBytes + size));
  return header + kHeaderBytes;
}

[[gnu::noinline]] void operator delete(void* block) noexcept {
  ++deletes;
  std::free(static_cast<char*>(block) - kHeaderBytes);
}

int main() {
  operator delete(operator new(8));
  operator delete(operator new(8), 8);
  operator delete[](operator new[](8));
  operator delete[](operator new[](8), 8);
  operator delete(operator new(8, std::nothrow), std::nothrow);
  operator delete[](operator new[](8, std::nothrow), std::nothrow);
  const bool null = operator new(2000, std::nothrow) ==
                    nullptr&& operator new[](2000, std::nothrow) == nullptr;
  std::printf("%d news, %d deletes, %s on failure\n", news, deletes, null ? "null" : "a block");
}
