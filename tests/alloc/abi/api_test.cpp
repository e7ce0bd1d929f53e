// The C and C++ interfaces, in a process that keeps its own malloc.
#include <list>
#include <thread>

#include "tests/alloc/support/process.h"

extern "C" uint64_t live_bytes_added_from_c(size_t size);

namespace epochalloc::test {
namespace {

using testing::HasSubstr;

TEST(CApi, DescribesTheProcess) {
  EXPECT_THAT(epochalloc_version(), testing::MatchesRegex("[0-9]+\\.[0-9]+\\.[0-9]+"));
  EXPECT_EQ(epochalloc_enabled(), 1);
  EXPECT_EQ(epochalloc_serves_malloc(), 0);
}

TEST(CApi, WorksFromC) { EXPECT_EQ(live_bytes_added_from_c(kMiB), kMiB); }

TEST(CApi, CountsABlockUnderItsDomain) {
  for (const auto domain :
       {EPOCHALLOC_DOMAIN_MALLOC, EPOCHALLOC_DOMAIN_PYTHON, EPOCHALLOC_DOMAIN_TORCH}) {
    for (const size_t size : {0, 100, 5000, 5'000'000}) {
      const uint64_t before = stats().domain_live_bytes[domain];
      void* block = epochalloc_realloc(epochalloc_allocate(domain, size, 1), 2 * size + 1);
      EXPECT_EQ(epochalloc_domain_of(block), domain);
      EXPECT_EQ(stats().domain_live_bytes[domain] - before, epochalloc_usable_size(block));
      EXPECT_EQ(epochalloc_realloc(block, 0), nullptr);
      EXPECT_EQ(stats().domain_live_bytes[domain], before);
    }
  }
}

TEST(CApi, RefusesBadArguments) {
  EXPECT_EQ(error_of(epochalloc_malloc(SIZE_MAX)), ENOMEM);
  EXPECT_EQ(error_of(epochalloc_calloc(SIZE_MAX / 2 + 2, 2)), ENOMEM);
  EXPECT_EQ(error_of(epochalloc_allocate(EPOCHALLOC_DOMAIN_TORCH, SIZE_MAX - 8, 64)), ENOMEM);
  EXPECT_EQ(error_of(epochalloc_allocate(EPOCHALLOC_DOMAIN_MALLOC, 8, 0)), EINVAL);
  EXPECT_EQ(error_of(epochalloc_allocate(EPOCHALLOC_DOMAIN_MALLOC, 8, 48)), EINVAL);
  EXPECT_EQ(error_of(epochalloc_allocate(EPOCHALLOC_DOMAIN_FOREIGN, 8, 8)), EINVAL);
  EXPECT_EQ(error_of(epochalloc_allocate(static_cast<epochalloc_domain>(3), 8, 8)), EINVAL);
}

TEST(CApi, TakesNullAndTheSystemsBlocks) {
  epochalloc_free(nullptr);
  EXPECT_EQ(epochalloc_usable_size(nullptr), 0U);
  const Block block = filled(std::malloc(100), 100);
  void* grown = epochalloc_realloc(block.data, 100'000);
  EXPECT_TRUE(holds_only(grown, block.size, block.byte));
  EXPECT_GE(epochalloc_usable_size(grown), 100'000U);
  epochalloc_free(grown);

  const Address strangers[] = {0, 1, address_of(&block), UINTPTR_MAX};
  for (const Address address : strangers) {
    EXPECT_EQ(epochalloc_domain_of(pointer_to(address)), EPOCHALLOC_DOMAIN_FOREIGN);
  }
}

TEST(CApi, FillsOnlyAsMuchOfTheStatsAsTheCallerKnows) {
  epochalloc_stats room[2];
  std::memset(room, 0xff, sizeof room);
  room[0].size = offsetof(epochalloc_stats, cached_bytes);
  EXPECT_EQ(epochalloc_get_stats(room), 0);
  EXPECT_EQ(room[0].live_bytes, stats().live_bytes);
  EXPECT_EQ(room[0].cached_bytes, UINT64_MAX);

  room[0].size = sizeof room;
  EXPECT_EQ(epochalloc_get_stats(room), 0);
  EXPECT_EQ(room[0].size, sizeof(epochalloc_stats));
  EXPECT_EQ(room[1].size, UINT64_MAX);

  room[0].size = 0;
  EXPECT_EQ(epochalloc_get_stats(room), EINVAL);
  EXPECT_EQ(epochalloc_get_stats(nullptr), EINVAL);
}

TEST(CApi, CountsWhatItReleases) {
  IN_NEW_PROCESS("EPOCHALLOC_RETAIN=1G", "EPOCHALLOC_IDLE=1h");
  warm_up();
  const Stats before = stats();
  const size_t released = purge();
  const Stats after = stats();
  EXPECT_GE(released, before.cached_bytes);
  EXPECT_EQ(after.cached_bytes, 0U);
  EXPECT_EQ(after.purged_bytes - before.purged_bytes, released);
  EXPECT_GT(after.purge_calls, before.purge_calls);
  EXPECT_GT(after.purge_nanoseconds, before.purge_nanoseconds);
  EXPECT_EQ(after.budget_bytes, kGiB);
}

std::string interned(std::string_view text) { return epochalloc_label_text(Label(text).id()); }

TEST(Labels, AreInternedCutAtACharacterAndFew) {
  IN_NEW_PROCESS();
  EXPECT_EQ(Label("execute").id(), Label(std::string("execute")).id());
  EXPECT_EQ(Label("").id(), 0U);
  EXPECT_EQ(epochalloc_label_of(nullptr, 3), 0U);
  EXPECT_EQ(interned(std::string(100, 'a')), std::string(63, 'a'));
  EXPECT_EQ(interned(std::string(62, 'a') + "\xc3\xa9"), std::string(62, 'a'));
  EXPECT_STREQ(epochalloc_label_text(200), "");
  EXPECT_STREQ(epochalloc_label_text(UINT32_MAX), "");
  for (int request = 0; request < 1000; ++request) interned(std::to_string(request));
  EXPECT_EQ(interned("one more"), "(other)");
  EXPECT_EQ(interned("execute"), "execute");
}

TEST(Epochs, MayEndInAnyOrderTwiceNeverOrOnAnotherThread) {
  IN_NEW_PROCESS("EPOCHALLOC_RETAIN=0");
  std::vector<epochalloc_epoch> epochs(100);
  for (epochalloc_epoch& epoch : epochs) epoch = epochalloc_epoch_begin(UINT32_MAX);
  std::thread([&] { epochs.push_back(epochalloc_epoch_begin(0)); }).join();
  epochalloc_epoch_begin(0);
  const Blocks survivors = make_many(kMiB, 100);

  epochalloc_epoch copy = epochs[7];
  std::thread([&] { epochalloc_epoch_end(&epochs[50]); }).join();
  for (int pass = 0; pass < 2; ++pass) {
    for (epochalloc_epoch& epoch : epochs) epochalloc_epoch_end(&epoch);
  }
  epochalloc_epoch_end(nullptr);
  EXPECT_EQ(stats().epochs_ended, epochs.size());
  epochalloc_epoch_end(&copy);

  serve(8 * kMiB);
  EXPECT_TRUE(all_intact(survivors));
  EXPECT_TRUE(eventually([] { return stats().cached_bytes == 0; }));
}

TEST(CppApi, AnEpochEndsOnceWhereverItMoves) {
  const uint64_t before = stats().epochs_ended;
  {
    Epoch first("first");
    Epoch second(std::move(first));
    EXPECT_EQ(stats().epochs_ended, before);
    second = Epoch();
    EXPECT_EQ(stats().epochs_ended, before + 1);
    second.end();
    second.end();
    const Epoch third(Label("third"));
  }
  EXPECT_EQ(stats().epochs_ended, before + 3);
}

TEST(CppApi, TheMemoryResourceServesContainers) {
  const uint64_t before = stats().live_bytes;
  {
    std::pmr::list<std::pmr::string> texts(memory_resource());
    texts.emplace_back(100'000, 'x');
    EXPECT_EQ(epochalloc_domain_of(texts.back().data()), EPOCHALLOC_DOMAIN_MALLOC);
    EXPECT_GT(stats().live_bytes, before + 100'000);
  }
  EXPECT_EQ(stats().live_bytes, before);

  void* aligned = memory_resource()->allocate(10, 8192);
  EXPECT_EQ(address_of(aligned) % 8192, 0U);
  memory_resource()->deallocate(aligned, 10, 8192);
  EXPECT_THROW(static_cast<void>(memory_resource()->allocate(SIZE_MAX / 2)), std::bad_alloc);
  EXPECT_TRUE(memory_resource()->is_equal(MemoryResource()));
  EXPECT_FALSE(memory_resource()->is_equal(*std::pmr::new_delete_resource()));
}

TEST(Environment, EachFaultGetsOneLineAndTheDefaultApplies) {
  if (is_new_process()) return warm_up();
  const Outcome outcome = rerun_this_test({"EPOCHALLOC_RETAIN=0 pages", "EPOCHALLOC_IDEL=1s"});
  EXPECT_EQ(outcome.status, 0) << outcome.output;
  EXPECT_THAT(outcome.output, HasSubstr("epochalloc: EPOCHALLOC_RETAIN=\"0 pages\""));
  EXPECT_THAT(outcome.output, HasSubstr("\nepochalloc: EPOCHALLOC_IDEL "));
  EXPECT_EQ(outcome.output.find("EPOCHALLOC_IDEL"), outcome.output.rfind("EPOCHALLOC_IDEL"));
}

TEST(Environment, CanBeCheckedIntoABufferOfAnySize) {
  IN_NEW_PROCESS("EPOCHALLOC_RETAIN=lots", "EPOCHALLOC_IDLE=1s", "EPOCHALLOC_X=1");
  EXPECT_EQ(epochalloc_check_settings(nullptr, 100), 2);
  std::string text;
  for (size_t capacity = 0; capacity < 200; ++capacity) {
    text.assign(capacity + 1, '#');
    ASSERT_EQ(epochalloc_check_settings(text.data(), capacity), 2);
    ASSERT_EQ(text.back(), '#');
    ASSERT_TRUE(capacity == 0 || std::strlen(text.c_str()) < capacity);
  }
  EXPECT_THAT(text.c_str(), testing::MatchesRegex("EPOCHALLOC_RETAIN.*\nEPOCHALLOC_X.*\n"));
}

TEST(Environment, MayHaveBeenClearedBeforeFirstUse) {
  IN_NEW_PROCESS();
  clearenv();
  warm_up();
}

TEST(CApi, ASmallBlockThatHasJustBeenFreedStillHasItsDomain) {
  void* neighbour = epochalloc_allocate(EPOCHALLOC_DOMAIN_PYTHON, 100, 16);
  void* block = epochalloc_allocate(EPOCHALLOC_DOMAIN_PYTHON, 100, 16);
  epochalloc_free(block);
  EXPECT_EQ(epochalloc_domain_of(block), EPOCHALLOC_DOMAIN_PYTHON);
  epochalloc_free(neighbour);
}

TEST(Environment, DisablePassesEverythingThrough) {
  IN_NEW_PROCESS("EPOCHALLOC_DISABLE=1");
  EXPECT_EQ(epochalloc_enabled(), 0);
  serve(8 * kMiB);
  void* block = epochalloc_allocate(EPOCHALLOC_DOMAIN_TORCH, 100, 256);
  EXPECT_EQ(address_of(block) % 256, 0U);
  std::free(block);
  EXPECT_EQ(purge(), 0U);
  EXPECT_EQ(stats().peak_live_bytes, 0U);
}

}  // namespace
}  // namespace epochalloc::test
