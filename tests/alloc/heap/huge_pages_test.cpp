// Which blocks get huge pages, and what is lost where that guess is wrong.
#include <filesystem>
#include <fstream>

#include "alloc/os/huge_page_mode.h"
#include "tests/alloc/support/test_heap.h"

namespace epochalloc::test {
namespace {

constexpr size_t kBlockBytes = 4 * kMiB;

class HugePagesOnAdvice : public testing::Test {
 protected:
  HugePagesOnAdvice() { heap.os.huge_pages = HugePageMode::kOnAdvice; }

  // How many huge pages it took.
  size_t serve_dense(int messages, size_t size = kBlockBytes) {
    const size_t before = heap.os.huge_page_faults();
    while (messages-- > 0) heap.serve(4 * size, size);
    return heap.os.huge_page_faults() - before;
  }

  // It writes a little, every 256 KiB.
  void* make_sparse(size_t size) {
    auto* block = static_cast<char*>(heap.allocate({.size = size}));
    for (size_t offset = 0; offset < size; offset += 256 * kKiB) block[offset] = 1;
    return block;
  }

  TestHeap heap{retaining(0)};
};

TEST_F(HugePagesOnAdvice, GoToBlocksOnceOthersHaveBeenFilled) {
  EXPECT_EQ(serve_dense(2), 0U);
  EXPECT_GE(serve_dense(10), 75U);
}

TEST_F(HugePagesOnAdvice, GoToMappingsToo) {
  EXPECT_EQ(serve_dense(2, 32 * kMiB), 0U);
  EXPECT_GE(serve_dense(1, 32 * kMiB), 48U);
}

TEST_F(HugePagesOnAdvice, NeverGoToAProgramWhoseBlocksAreSparse) {
  for (int round = 0; round < 10; ++round) {
    std::vector<void*> blocks(20);
    for (void*& block : blocks) block = make_sparse(kBlockBytes);
    for (void* block : blocks) heap.free(block);
  }
  EXPECT_EQ(heap.os.huge_page_faults(), 0U);
}

TEST_F(HugePagesOnAdvice, WasteLittleWhenTheProgramTurnsToSparseBlocks) {
  serve_dense(20);
  for (int count = 0; count < 100; ++count) make_sparse(kBlockBytes);
  EXPECT_LE(heap.os.resident_bytes(), 100 * kBlockBytes / 64 + 8 * kMiB + kBlockBytes);
}

TEST_F(HugePagesOnAdvice, WasteNoMoreWhenEveryDenseMessageLeavesASparseBlock) {
  for (int count = 0; count < 40; ++count) {
    serve_dense(3);
    make_sparse(kBlockBytes);
  }
  EXPECT_LE(heap.os.resident_bytes(), 40 * kBlockBytes / 64 + 8 * kMiB + kBlockBytes);
}

TEST_F(HugePagesOnAdvice, DoNotGoToABlockLargerThanAnyThatWasFilled) {
  serve_dense(20);
  make_sparse(2 * kBlockBytes);
  EXPECT_LE(heap.os.resident_bytes(), kMiB);
}

TEST_F(HugePagesOnAdvice, NeedNewEvidenceAfterAPause) {
  serve_dense(20);
  heap.wait(10 * kSecondNs);
  EXPECT_EQ(serve_dense(1), 0U);
}

TEST_F(HugePagesOnAdvice, AreRareWhereTheyProveDearerThanSmallOnes) {
  heap.os.huge_fault_ns = 8 * kMillisecondNs;
  EXPECT_LE(serve_dense(50), 12U);
  heap.os.huge_fault_ns = 100'000;
  serve_dense(60);
  EXPECT_GE(serve_dense(10), 75U);
}

TEST_F(HugePagesOnAdvice, AreSplitBeforePartOfOneIsReleased) {
  serve_dense(5);
  const size_t before = heap.os.huge_page_faults();
  const Block block = heap.make(kBlockBytes);
  ASSERT_EQ(heap.os.huge_page_faults() - before, 2U);
  heap.reallocate(block.data, kMiB);
  heap.purge();
  EXPECT_LE(heap.os.resident_bytes(), kMiB + heap.ledger().metadata_bytes);
  EXPECT_EQ(heap.os.futile_releases(), 0U);
}

TEST(HugePagesAlways, GoToTheChunksWithinABlockButNotToItsStart) {
  TestHeap heap;
  heap.os.huge_pages = HugePageMode::kAlways;
  for (int count = 0; count < 20; ++count) filled(heap.allocate({.size = 8 * kMiB}), 100);
  EXPECT_EQ(heap.os.huge_page_faults(), 0U);
  heap.make(16 * kMiB);
  EXPECT_EQ(heap.os.huge_page_faults(), 7U);
}

TEST(HugePagesSetting, TurnsThemOffOnAnyHost) {
  Settings settings = retaining(0);
  settings.huge_pages = false;
  for (const HugePageMode mode : {HugePageMode::kOnAdvice, HugePageMode::kAlways}) {
    TestHeap heap(settings);
    heap.os.huge_pages = mode;
    for (int count = 0; count < 10; ++count) heap.serve(4 * kBlockBytes, kBlockBytes);
    heap.serve(32 * kMiB, 32 * kMiB);
    EXPECT_EQ(heap.os.huge_page_faults(), 0U);
  }
}

// An empty word leaves that switch out, as kernels before 6.8 do.
HugePageMode mode_with(const std::string& general, const std::string& for_2m,
                       const std::string& for_64k) {
  const auto folder =
      std::filesystem::path(testing::TempDir()) / ("thp" + std::to_string(getpid()));
  for (const auto& [size, word] :
       {std::pair(".", general), {"hugepages-2048kB", for_2m}, {"hugepages-64kB", for_64k}}) {
    std::filesystem::create_directories(folder / size);
    if (!word.empty())
      std::ofstream(folder / size / "enabled") << "always [" << word << "] never\n";
  }
  const HugePageMode mode = read_huge_page_mode(folder.string());
  std::filesystem::remove_all(folder);
  return mode;
}

TEST(HugePageSwitches, ThatOfEachSizeOverridesTheGeneralOne) {
  EXPECT_EQ(mode_with("", "", ""), HugePageMode::kNever);
  EXPECT_EQ(mode_with("always", "", ""), HugePageMode::kAlways);
  EXPECT_EQ(mode_with("madvise", "inherit", "never"), HugePageMode::kOnAdvice);
  EXPECT_EQ(mode_with("never", "inherit", "inherit"), HugePageMode::kNever);
  EXPECT_EQ(mode_with("never", "always", "never"), HugePageMode::kAlways);
  EXPECT_EQ(mode_with("always", "madvise", "never"), HugePageMode::kOnAdvice);
  EXPECT_EQ(mode_with("always", "never", "never"), HugePageMode::kNever);
  EXPECT_EQ(mode_with("never", "never", "always"), HugePageMode::kOnAdvice);
}

}  // namespace
}  // namespace epochalloc::test
