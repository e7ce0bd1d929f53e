// Each test makes its own /proc and /sys in a temporary folder.
#include "alloc/os/cgroup.h"

#include <gmock/gmock.h>

#include <cerrno>
#include <filesystem>
#include <fstream>

#include "alloc/os/gvisor.h"
#include "alloc/os/limit_watch.h"
#include "tests/alloc/support/fake_os.h"

namespace epochalloc {
namespace {

using Uses = std::vector<std::pair<uint64_t, uint64_t>>;

const std::string kUnlimited1 = "9223372036854771712\n";

std::string mount_2(const std::string& top = "/", const std::string& point = "/cg") {
  return "30 24 0:26 " + top + " " + point + " rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n";
}

std::string mount_1(const std::string& top, const std::string& controllers) {
  return "31 24 0:27 " + top + " /" + controllers + " rw - cgroup cgroup rw," + controllers + "\n";
}

class CgroupTest : public testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(mkdtemp(root.data()), nullptr); }
  void TearDown() override { std::filesystem::remove_all(root); }

  void write(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories(std::filesystem::path(root + path).parent_path());
    std::ofstream(root + path) << text;
  }
  void join(const std::string& groups, const std::string& mounts) const {
    write("/proc/self/cgroup", groups);
    write("/proc/self/mountinfo", "24 1 8:1 / / rw - ext4 /dev/sda1 rw\n" + mounts);
  }
  void limit_2(const std::string& folder, uint64_t limit, uint64_t used) const {
    write(folder + "/memory.max", std::to_string(limit) + "\n");
    write(folder + "/memory.current", std::to_string(used) + "\n");
  }

  Uses read() const {
    Cgroup cgroup;
    errno = EDOM;
    cgroup.locate(root);
    const std::span<const MemoryUse> found = cgroup.read();
    EXPECT_EQ(errno, EDOM);
    Uses uses;
    for (const MemoryUse use : found) uses.emplace_back(use.limit_bytes, use.used_bytes);
    return uses;
  }

  std::string root = testing::TempDir() + "cgroup-XXXXXX";
};

TEST_F(CgroupTest, InANamespaceTheGroupIsTheMountItself) {
  join("0::/\n", mount_2());
  limit_2("/cg", 1000, 300);
  limit_2("", 5, 5);
  EXPECT_EQ(read(), (Uses{{1000, 300}}));
}

TEST_F(CgroupTest, EachGroupAboveCountsWithItsOwnUse) {
  join("0::/pods/pod:1/worker\n", mount_2());
  limit_2("/cg/pods/pod:1/worker", 4000, 100);
  write("/cg/pods/pod:1/memory.max", "max\n");
  limit_2("/cg/pods", 2000, 1900);
  EXPECT_EQ(read(), (Uses{{4000, 100}, {2000, 1900}}));
}

TEST_F(CgroupTest, TheLowerOfHighAndMaxApplies) {
  join("0::/\n", mount_2());
  limit_2("/cg", 1000, 1);
  for (const auto& [high, limit] : {std::pair{"700\n", 700}, {"max\n", 1000}, {"2000", 1000}}) {
    write("/cg/memory.high", high);
    EXPECT_EQ(read(), (Uses{{limit, 1}}));
  }
}

TEST_F(CgroupTest, PageCacheIsNoPressureButSharedMemoryIs) {
  join("0::/\n", mount_2());
  limit_2("/cg", 1000, 990);
  write("/cg/memory.stat",
        "anon 80\nfile 900\nshmem 200\ninactive_file 400\nactive_file 300\nslab_reclaimable 10\n");
  EXPECT_EQ(read(), (Uses{{1000, 280}}));
}

TEST_F(CgroupTest, Version1HasTheMemoryControllerOfAHybridHost) {
  join("0::/other\n5:cpu:/other\n4:cpuset,memory:/job\n",
       mount_2() + mount_1("/", "cpuset,memory") + mount_1("/", "cpu"));
  limit_2("/cg/other", 5, 5);
  write("/cpuset,memory/memory.limit_in_bytes", kUnlimited1);
  write("/cpuset,memory/job/memory.limit_in_bytes", "1000\n");
  write("/cpuset,memory/job/memory.usage_in_bytes", "900\n");
  write("/cpuset,memory/job/memory.stat",
        "inactive_file 1\nhierarchical_memory_limit 1000\ntotal_inactive_file 500\n"
        "total_active_file 100\n");
  EXPECT_EQ(read(), (Uses{{1000, 300}}));
}

TEST_F(CgroupTest, Version1TellsOfALimitAboveAContainersMount) {
  join("4:memory:/docker/abc\n", mount_1("/docker/abc", "memory") + mount_1("/docker/a", "memory"));
  write("/memory/memory.limit_in_bytes", kUnlimited1);
  write("/memory/memory.usage_in_bytes", "50\n");
  write("/memory/memory.stat", "hierarchical_memory_limit " + kUnlimited1);
  EXPECT_EQ(read(), Uses{});
  write("/memory/memory.stat", "hierarchical_memory_limit 800\n");
  EXPECT_EQ(read(), (Uses{{800, 50}}));
}

TEST_F(CgroupTest, EscapedNamesAndVeryLongLinesAreRead) {
  const std::string overlay = "9 1 0:9 / /x rw - overlay overlay " + std::string(9000, 'x') + "\n";
  join("0::/a\\x2db/c\n", overlay + mount_2("/a\\134x2db", "/my\\040groups") + overlay);
  limit_2("/my groups/c", 1000, 1);
  EXPECT_EQ(read(), (Uses{{1000, 1}}));
}

TEST_F(CgroupTest, AGroupWithNoFolderGetsTheLimitsAboveIt) {
  join("0::/gone (deleted)\n", mount_2());
  limit_2("/cg", 1000, 1);
  EXPECT_EQ(read(), (Uses{{1000, 1}}));
}

TEST_F(CgroupTest, MissingOrOddListsMeanNoLimit) {
  EXPECT_EQ(read(), Uses{});
  limit_2("/cg", 1000, 1);
  for (const std::string& groups : std::vector<std::string>{
           "", "\n\n", "nonsense", "0::", "0::relative", "0::/../outside", "3:cpu:/", "4:memory:/",
           "0::/" + std::string(1020, 'x'), "0::/" + std::string(5000, 'x')}) {
    join(groups, mount_2());
    EXPECT_EQ(read(), Uses{}) << groups;
  }
  for (const std::string& mounts :
       std::vector<std::string>{"", "1 2 3", "- - - - - - -", mount_2("/elsewhere"),
                                mount_2("/../.."), mount_2("/", "/x\\"), mount_2("/", "\\0")}) {
    join("0::/\n", mounts);
    EXPECT_EQ(read(), Uses{}) << mounts;
  }
}

TEST_F(CgroupTest, OddValuesMeanNoLimitOrNoUse) {
  join("0::/\n", mount_2());
  for (const char* odd : {"", "\n", "max\n", "0\n", "-1\n", "12 kB\n", "99999999999999999999\n"}) {
    write("/cg/memory.max", odd);
    EXPECT_EQ(read(), Uses{}) << odd;
  }
  write("/cg/memory.max", "1000");
  std::filesystem::create_directory(root + "/cg/memory.high");
  EXPECT_EQ(read(), (Uses{{1000, 0}}));
  write("/cg/memory.current", "10\n");
  write("/cg/memory.stat", "inactive_file\nactive_file x\nslab_reclaimable 500\n");
  EXPECT_EQ(read(), (Uses{{1000, 0}}));
}

TEST_F(CgroupTest, TheWatchFollowsTheTightestGroupAsItChanges) {
  test::FakeOs os(kPageBytes);
  LimitWatch watch;
  const auto look = [&](std::optional<uint64_t> own_limit) {
    os.advance(60 * kSecondNs);
    EXPECT_TRUE(watch.is_due(os.now_ns()));
    watch.look(os, own_limit, {.cached_bytes = 100}, root);
    EXPECT_FALSE(watch.is_due(os.now_ns()));
    return std::pair(watch.limit_bytes(), watch.ceiling_bytes());
  };
  using testing::Pair;
  EXPECT_THAT(look({}), Pair(0, std::nullopt));

  join("0::/pod/worker\n", mount_2());
  limit_2("/cg/pod/worker", 1000, 300);
  limit_2("/cg/pod", 2000, 300);
  EXPECT_THAT(look({}), Pair(1000, 650));
  limit_2("/cg/pod", 2000, 1750);
  EXPECT_THAT(look({}), Pair(1000, 50));

  EXPECT_THAT(look(0), Pair(0, std::nullopt));
  EXPECT_THAT(look(1024 * kGiB), Pair(1024 * kGiB, testing::Optional(testing::Gt(800 * kGiB))));
}

TEST_F(CgroupTest, GrowthBetweenLooksComesOutOfTheHeadroom) {
  test::FakeOs os(kPageBytes);
  LimitWatch watch;
  EXPECT_EQ(watch.least_headroom_bytes(200), SIZE_MAX);
  join("0::/\n", mount_2());
  limit_2("/cg", 1000, 300);
  watch.look(os, {}, {.used_bytes = 200}, root);
  EXPECT_EQ(watch.least_headroom_bytes(200), 550U);
  EXPECT_EQ(watch.least_headroom_bytes(700), 50U);
  EXPECT_EQ(watch.least_headroom_bytes(900), 0U);
  EXPECT_EQ(watch.least_headroom_bytes(100), 550U);
}

TEST_F(CgroupTest, OneSlowLookDoesNotPutOffTheNextButTwoDo) {
  struct SlowOs final : Os {
    uint64_t now_ns() override { return time_ns += step_ns; }
    uint64_t time_ns = 0;
    uint64_t step_ns = 1;
  } os;
  LimitWatch watch;
  watch.look(os, 1, {}, root);
  os.step_ns = kSecondNs;
  watch.look(os, 1, {}, root);
  EXPECT_TRUE(watch.is_due(os.time_ns));
  watch.look(os, 1, {}, root);
  EXPECT_FALSE(watch.is_due(os.time_ns + 98 * kSecondNs));
  EXPECT_TRUE(watch.is_due(os.time_ns + 99 * kSecondNs));
}

TEST_F(CgroupTest, UnderGvisorTheLimitIsTheSandboxsMemory) {
  test::FakeOs os(kPageBytes);
  LimitWatch watch;
  const auto look = [&] {
    os.advance(60 * kSecondNs);
    watch.look(os, {}, {}, root);
    return std::pair(watch.limit_bytes() / kKiB, watch.ceiling_bytes().value_or(0) / kKiB);
  };
  write("/proc/meminfo", "MemTotal:  1000 kB\nCached: 500 kB\nAnonPages:  200 kB\nShmem: 50 kB\n");
  write("/proc/self/statm", "900 300 0 1 0 80 0\n");
  EXPECT_THAT(look(), testing::Pair(0, 0));
  write("/proc/self/statm", "900 300 0 0 0 0 0\n");
  EXPECT_THAT(look(), testing::Pair(1000, 600));
  join("0::/\n", mount_2());
  limit_2("/cg", 800 * kKiB, 750 * kKiB);
  EXPECT_THAT(look(), testing::Pair(800, 430));
}

TEST_F(CgroupTest, UnderGvisorMappedFilesAreMeasuredForAHundredthOfTheTime) {
  static uint64_t time_ns = 0;
  time_ns = 100 * kSecondNs;
  const auto slow_clock = [] { return time_ns += kSecondNs; };
  const auto map_file = [&](const std::string& kib) {
    write("/proc/self/smaps",
          "1000-9000 rw-p 00000000 00:00 0\nRss:   32 kB\nAnonymous:   32 kB\n"
          "a000-f000 r-xp 00000000 00:0e 49 /lib/Rss\nRss:   " +
              kib + " kB\nAnonymous:   0 kB\n");
  };
  GvisorFileBytes files;
  map_file("8");
  EXPECT_EQ(files.get(slow_clock, root), 8 * kKiB);
  map_file("20");
  EXPECT_EQ(files.get(slow_clock, root), 8 * kKiB);
  time_ns += 100 * kSecondNs;
  EXPECT_EQ(files.get(slow_clock, root), 20 * kKiB);
}

}  // namespace
}  // namespace epochalloc
