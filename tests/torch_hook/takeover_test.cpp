// The takeover against stand-ins for libc10. It runs twice: linked to the core, and preloaded.
#include <dlfcn.h>
#include <epochalloc/torch.h>
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <fstream>
#include <functional>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

namespace {

// Loaded locally, as Python loads torch.
class Library {
 public:
  Library(const std::string& build, const std::string& part)
      : path_(FAKE_FOLDER "/libfake_" + build + "_" + part + ".so"),
        handle_(dlopen(path_.c_str(), RTLD_LAZY | RTLD_LOCAL)) {
    if (!handle_) throw std::runtime_error(dlerror());
  }

  template <typename T>
  T& get(const char* name) const {
    return *reinterpret_cast<T*>(dlsym(handle_, name));
  }
  void* alloc(size_t size) const { return get<void*(size_t)>("call_alloc")(size); }
  void free(void* block) const { get<void(void*)>("call_free")(block); }
  auto stored_free() const { return get<void (*)(void*)>("stored_free"); }
  int original_frees() const { return get<int>("original_frees"); }
  void unload() const { dlclose(handle_); }

  // The ranges of its mappings that cannot be written.
  std::vector<std::string> protected_ranges() const {
    std::vector<std::string> ranges;
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
      const size_t permissions = line.find(' ') + 1;
      if (!line.ends_with(path_.substr(path_.rfind('/'))) || line[permissions + 1] == 'w') continue;
      // A page that was protected twice may stay a mapping of its own, so neighbours are joined.
      const std::string start = line.substr(0, line.find('-'));
      if (!ranges.empty() && ranges.back() == start) {
        ranges.pop_back();
      } else {
        ranges.push_back(start);
      }
      ranges.push_back(line.substr(start.size() + 1, permissions - start.size() - 2));
    }
    return ranges;
  }

 private:
  std::string path_;
  void* handle_;
};

// A takeover lasts for the life of a process, so each test has a process of its own.
void in_child(const std::function<void()>& body) {
  fflush(stdout);
  const pid_t child = fork();
  if (child == 0) {
    EXPECT_NO_THROW(body());
    fflush(stdout);
    _exit(testing::Test::HasFailure() ? 1 : 0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

std::string install() {
  const char* reason = "installed";
  const int active = epochalloc_torch_install(&reason);
  EXPECT_EQ(active == 1, std::string(reason) == "installed");
  return reason;
}

uint64_t torch_bytes() {
  epochalloc_stats stats{};
  stats.size = sizeof stats;
  epochalloc_get_stats(&stats);
  return stats.domain_live_bytes[EPOCHALLOC_DOMAIN_TORCH];
}

bool is_tensor(const void* block) { return epochalloc_domain_of(block) == EPOCHALLOC_DOMAIN_TORCH; }

void expect_served(const Library& from, const std::function<void(void*)>& free) {
  const uint64_t before = torch_bytes();
  void* block = from.alloc(1000);
  EXPECT_TRUE(is_tensor(block));
  EXPECT_EQ(reinterpret_cast<uintptr_t>(block) % 64, 0U);
  EXPECT_GE(torch_bytes(), before + 1000);
  free(block);
  EXPECT_EQ(torch_bytes(), before);
}

class AnyBuild : public testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(Takeover, AnyBuild,
                         testing::Values("lazy", "relro", "old", "direct", "private"),
                         [](const auto& build) { return build.param; });

TEST_P(AnyBuild, BlocksCrossBetweenLibrariesLoadedBeforeAndAfter) {
  in_child([] {
    EXPECT_EQ(install(), "torch is not loaded");
    const Library c10(GetParam(), "c10");
    const Library early(GetParam(), "early");
    ASSERT_EQ(install(), "installed");
    const Library late(GetParam(), "late");
    for (const Library* from : {&c10, &early, &late}) {
      for (const Library* to : {&c10, &early, &late}) {
        expect_served(*from, [&](void* block) { to->free(block); });
        expect_served(*from, to->stored_free());
      }
    }
    EXPECT_EQ(install(), "installed");
  });
}

TEST_P(AnyBuild, OlderBlocksGoBackToWhereTheyCameFrom) {
  in_child([] {
    const Library early(GetParam(), "early");
    void* older = early.alloc(100);
    const bool foreign = !is_tensor(older);
    ASSERT_EQ(install(), "installed");
    early.free(older);
    EXPECT_EQ(torch_bytes(), 0U);
    if (epochalloc_serves_malloc() == 0) {
      EXPECT_TRUE(foreign);
      EXPECT_EQ(early.original_frees(), 1);
    }
  });
}

TEST_P(AnyBuild, KeepsTheContractOfAllocCpu) {
  in_child([] {
    const Library early(GetParam(), "early");
    ASSERT_EQ(install(), "installed");
    EXPECT_EQ(early.alloc(0), nullptr);
    early.free(nullptr);
    EXPECT_THROW(early.alloc(size_t{1} << 60), std::length_error);
    EXPECT_THROW(early.alloc(SIZE_MAX), std::length_error);
    expect_served(early, early.stored_free());

    early.get<bool>("FLAGS_caffe2_cpu_allocator_do_junk_fill") = true;
    auto* junk = static_cast<char*>(early.alloc(100));
    EXPECT_EQ(std::string(junk, 100), std::string(100, 0x7F));
    early.free(junk);
  });
}

TEST_P(AnyBuild, ProtectedPagesAreProtectedAgain) {
  in_child([] {
    const Library c10(GetParam(), "c10");
    const Library early(GetParam(), "early");
    const auto before = std::pair(c10.protected_ranges(), early.protected_ranges());
    ASSERT_FALSE(before.first.empty());
    ASSERT_EQ(install(), "installed");
    EXPECT_EQ(std::pair(c10.protected_ranges(), early.protected_ranges()), before);
  });
}

TEST(Takeover, ACopyOfTheOriginalFreeTakesOurBlocks) {
  in_child([] {
    const Library early("lazy", "early");
    const auto copy = early.stored_free();
    ASSERT_EQ(install(), "installed");
    expect_served(early, copy);
  });
}

TEST(Takeover, LeavesASealedPrivateHeapAlone) {
  in_child([] {
    const Library c10("sealed", "c10");
    const Library early("sealed", "early");
    EXPECT_EQ(install(), "this build of torch binds c10::alloc_cpu to a private heap");
    EXPECT_EQ(epochalloc_torch_install(nullptr), 0);
    c10.free(early.alloc(100));
    early.free(c10.alloc(100));
    EXPECT_EQ(c10.original_frees(), 2);
  });
}

TEST(Takeover, RefusesTwoCopiesOfC10) {
  in_child([] {
    const Library one("lazy", "c10");
    const Library other("relro", "c10");
    EXPECT_EQ(install(), "more than one loaded library defines c10::alloc_cpu");
  });
}

TEST(Takeover, NeedsNoCallExactlyWhenPreloaded) {
  in_child([] {
    const Library early("private", "early");
    void* block = early.alloc(100);
    EXPECT_EQ(is_tensor(block), epochalloc_serves_malloc() != 0);
    early.free(block);
  });
}

TEST(Takeover, InstallsWhileOtherThreadsAllocateLoadAndInstall) {
  for (int attempt = 0; attempt < 30; ++attempt) {
    in_child([] {
      const Library c10("relro", "c10");
      const Library early("relro", "early");
      std::atomic<int> laps = 0;
      {
        const std::jthread allocator([&](const std::stop_token& stop) {
          while (!stop.stop_requested()) c10.free(early.alloc(100));
        });
        const std::jthread loader([&](const std::stop_token& stop) {
          for (; !stop.stop_requested(); ++laps) {
            const Library late("relro", "late");
            late.free(early.alloc(100));
            late.unload();
          }
        });
        while (laps == 0) std::this_thread::yield();
        const std::jthread rival([] { EXPECT_EQ(install(), "installed"); });
        EXPECT_EQ(install(), "installed");
      }
      expect_served(Library("relro", "late"), early.stored_free());
    });
  }
}

}  // namespace
